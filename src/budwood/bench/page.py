"""The page that `bench` writes, and its plots."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from PIL import Image

from budwood.bench.settings import spelled
from budwood.bench.summary import Report, Result
from budwood.bench.table import Table
from budwood.report.page import write_page


def write_report(file: Path, reports: Sequence[Report]) -> None:
    tables = [Table(report.results) for report in reports]
    results = [result for table in tables for result in table.results]
    values = {
        "title": reports[0].title,
        "experiments": [(r, t, plots(t.results)) for r, t in zip(reports, tables, strict=True)],
        "columns": {c.name: c.meaning for table in tables for c in table.columns},
        "sources": sorted({result.published.source for result in results if result.published}),
        "hardware": sorted({name for result in results for name in result.hardware}),
    }
    file.unlink(missing_ok=True)  # It holds nothing that the rows do not.
    write_page(file, "bench.html", values)


STYLE = {
    "text.parse_math": False,  # A method's name is only text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 9,
}
MARKERS = "os^Dv"
OURS = ("experts", "experts-full", "sign-rkr", "sign-rkr-k+")


def plots(results: Sequence[Result]) -> dict[str, Image.Image]:
    """By title. A plot that these results have nothing for is left out."""
    wanted: list[tuple[str, Callable[[Axes, Sequence[Result]], None], Sequence[Result]]] = [
        ("Accuracy along the stream", _along_stream, [r for r in results if r.along_stream]),
        ("Accuracy against bytes per task", _against_bytes, results),
    ]
    for name in dict.fromkeys(name for result in results for name in _swept(result)):
        swept = [result for result in results if name in _swept(result)]
        if len({_swept(result)[name] for result in swept}) > 1:
            wanted.append((f"Accuracy against {name}", partial(_against, name, "accuracy"), swept))
            if len({result.experts for result in swept} - {None}) > 1:
                wanted.append(
                    (f"Experts against {name}", partial(_against, name, "experts"), swept)
                )
    pictures: dict[str, Image.Image] = {}
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        for title, draw, shown in wanted:
            if shown:
                figure, file = Figure((7, 5.2), dpi=150, layout="constrained"), io.BytesIO()
                draw(figure.subplots(), shown)
                figure.savefig(file, format="png")
                pictures[title] = Image.open(file)
    return pictures


def _along_stream(axes: Axes, results: Sequence[Result]) -> None:
    for index, result in enumerate(results):
        images, accuracies = zip(*result.along_stream, strict=True)
        colour, marker = _look(index)
        width = 2.5 if result.method in OURS else 1.2
        axes.plot(images, accuracies, color=colour, marker=marker, linewidth=width, markersize=4)
    axes.set(xlabel="Images seen", ylabel="Accuracy on all that was taught so far")
    _finish(axes, [result.label for result in results])


def _against_bytes(axes: Axes, results: Sequence[Result]) -> None:
    for index, result in enumerate(results):
        colour, marker = _look(index)
        size = 10 if result.method in OURS else 6
        point = max(1, result.bytes_per_task), result.accuracy
        axes.plot(*point, color=colour, marker=marker, markersize=size, linestyle="")
    axes.set(xscale="log", xlabel="Stored per task, beside any backbone", ylabel="Final accuracy")
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    low, high = axes.get_xlim()
    axes.xaxis.set_minor_formatter(EngFormatter("B") if high < 5 * low else "")
    _finish(axes, [result.label for result in results])


def _against(setting: str, figure: str, axes: Axes, results: Sequence[Result]) -> None:
    """A line for each method and each choice of its other settings."""
    lines = defaultdict(list)
    for result in results:
        others = {name: value for name, value in result.settings.items() if name != setting}
        name = " ".join([result.method.partition("@")[0], *spelled(others)])
        lines[name].append((_swept(result)[setting], getattr(result, figure) or 0))
    for index, points in enumerate(lines.values()):
        colour, marker = _look(index)
        axes.plot(*zip(*sorted(points), strict=True), color=colour, marker=marker)
    values = [_swept(result)[setting] for result in results]
    scale = "log" if 0 < 30 * min(values) < max(values) else "linear"
    axes.set(xlabel=setting, ylabel=figure.capitalize(), xscale=scale)
    axes.set_xticks(values, [f"{value:g}" for value in values])
    axes.minorticks_off()
    _finish(axes, lines, in_percent=figure == "accuracy")


def _swept(result: Result) -> dict[str, float]:
    chosen = result.settings | (result.options if "@" in result.method else {})
    return {name: value for name, value in chosen.items() if isinstance(value, int | float)}


def _look(index: int) -> tuple[str, str]:
    return f"C{index % 10}", MARKERS[index // 10 % len(MARKERS)]


def _finish(axes: Axes, labels: Iterable[str], *, in_percent: bool = True) -> None:
    if in_percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    names = [label.rpartition(".py:")[2] for label in labels]
    axes.figure.legend(axes.lines, names, loc="outside lower center", ncols=2)
