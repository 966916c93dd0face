"""The page that `bench` writes, and its plots."""

import io
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from PIL import Image

from budwood.bench.summary import Report, Result
from budwood.bench.table import Table
from budwood.report.page import write_page


def write_report(file: Path, report: Report) -> None:
    results = report.results
    values = {
        "report": report,
        "table": Table.of(results),
        "sources": sorted({result.published.source for result in results if result.published}),
        "backbones": sorted({r.protocol.backbone for r in results if r.protocol.backbone}),
        "hardware": sorted({name for result in results for name in result.hardware}),
        "plots": plots(results),
    }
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
OURS = ("experts", "sign-rkr", "sign-rkr-k+")


def plots(results: Sequence[Result]) -> dict[str, Image.Image]:
    """By title. A plot that these results have nothing for is left out."""
    swept = [result for result in results if "@" in result.method and result.options]
    wanted = [
        ("Accuracy along the stream", _along_stream, [r for r in results if r.along_stream]),
        ("Accuracy against bytes per task", _against_bytes, results),
        ("Experts against λ", _against_threshold, swept),
    ]
    pictures: dict[str, Image.Image] = {}
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        for title, draw, shown in wanted:
            if shown:
                figure, file = Figure((7, 4.6), dpi=150, layout="constrained"), io.BytesIO()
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
    axes.set(xlabel="Images seen", ylabel="Accuracy on the classes so far")
    _finish(axes, results)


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
    _finish(axes, results)


def _against_threshold(axes: Axes, results: Sequence[Result]) -> None:
    points = sorted((r.options["threshold"], r.experts or 0, r.accuracy) for r in results)
    thresholds, experts, accuracies = zip(*points, strict=True)
    axes.plot(thresholds, experts, color="C0", marker="o")
    axes.set(xlabel="λ", ylim=(0, None))
    axes.set_ylabel("Experts", color="C0")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    right = axes.twinx()
    right.plot(thresholds, accuracies, color="C1", marker="s", linestyle="--")
    right.set_ylabel("Final accuracy", color="C1")
    right.yaxis.set_major_formatter(PercentFormatter(1))
    right.grid(False)


def _look(index: int) -> tuple[str, str]:
    return f"C{index % 10}", MARKERS[index // 10 % len(MARKERS)]


def _finish(axes: Axes, results: Sequence[Result]) -> None:
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    names = [result.method.rpartition(":")[2] for result in results]
    axes.figure.legend(axes.lines, names, loc="outside right upper")
