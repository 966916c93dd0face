"""The page that `bench` writes."""

from pathlib import Path

from budwood.bench.plots import plots
from budwood.bench.summary import Report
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
