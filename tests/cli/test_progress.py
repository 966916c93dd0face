import math
from types import SimpleNamespace

from budwood.cli import progress


def test_a_long_stage_gives_a_few_lines_with_an_estimate(monkeypatch, capsys):
    # Work comes in batches of 100, and each takes 10 seconds.
    monkeypatch.setattr(
        progress, "time", SimpleNamespace(monotonic=lambda: math.ceil(done / 100) * 10)
    )
    done = 0
    lines = progress.Lines()
    for done in range(601):
        lines("Training", done, 600)
    assert capsys.readouterr().err.splitlines() == [
        "Training...",
        "Training: 100 of 600, about 0:00:50 left",
        "Training: 400 of 600, about 0:00:20 left",
    ]


def test_only_the_stages_under_way_have_bars():
    bars = progress.Bars()
    for report in [("Checking", 9, 9), ("Stream", 1, 9), ("Counting", 4, None), ("Adapter", 0, 5)]:
        bars(*report)
    shown = [task.description for task in bars.display.tasks]
    bars.close()
    assert shown == ["Stream", "Adapter"]
