"""A report holds every row that its folder has, whichever command made it."""

import hashlib
import json
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from budwood import atomic
from budwood.bench.page import write_report
from budwood.bench.sheets import as_csv, as_latex
from budwood.bench.summary import Report, with_gains
from budwood.errors import BudwoodError

ROW = TypeAdapter(Report)  # with one method's result, its failures, or both


def keep_row(out: Path, name: str, label: str, row: Report) -> None:
    """It replaces the same method's earlier row in that experiment."""
    key = hashlib.sha256(ascii([row.experiment, label]).encode()).hexdigest()[:16]
    (out / "rows" / name).mkdir(parents=True, exist_ok=True)
    atomic.write(out / "rows" / name / f"{key}.json", json_of(row))


def report_names(out: Path, suite: str | None) -> list[str]:
    every = sorted({file.parent.name for file in out.glob("rows/*/*.json")})
    if not (names := [name for name in every if suite in (None, name.partition(".")[0])]):
        raise BudwoodError(
            f"{out} holds no such results. Run a suite first, or name another --out."
        )
    return names


def gather(out: Path, name: str) -> list[Report]:
    """Writes the page, the LaTeX and the CSV: a table for each experiment, the latest first."""
    files, rows = (out / "rows" / name).glob("*.json"), defaultdict(list)
    for file in sorted(files, key=lambda file: -file.stat().st_mtime_ns):
        try:
            row = ROW.validate_python(json.loads(file.read_bytes()))
        except ValueError as error:
            raise BudwoodError(f"{file} is damaged. Delete it, and run its suite again.") from error
        rows[row.experiment].append(row)
    reports = list(map(joined, rows.values()))
    write_report(out / f"{name}.html", reports)
    for suffix, text in (("tex", as_latex(reports)), ("csv", as_csv(reports))):
        atomic.write(out / f"{name}.{suffix}", text.encode())
    return reports


def joined(rows: list[Report]) -> Report:
    results = with_gains([result for row in rows for result in row.results])
    return replace(rows[0], results=results, failures=[f for row in rows for f in row.failures])


def json_of(report: Report) -> bytes:
    return json.dumps(asdict(report), indent=1).encode()
