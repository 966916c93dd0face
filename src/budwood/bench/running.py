"""Runs a suite. Each finished run is a file, so a stopped suite goes on where it was."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from budwood import atomic
from budwood.backbones import choose_device
from budwood.bench.measurement import Measurement
from budwood.bench.page import write_report
from budwood.bench.planning import Request, plan
from budwood.bench.runs import Inputs, Run, attempt, perform_elsewhere
from budwood.bench.suites import SUITES
from budwood.bench.summary import Failure, Report, Result, with_gains
from budwood.cluster import spread
from budwood.data import Columns
from budwood.errors import BudwoodError
from budwood.progress import Progress, track

LONGEST_NAME = 100


def run_suite(
    request: Request,
    out: Path,
    *,
    columns: Columns,
    device: str | None,
    ray: str | None,
    progress: Progress,
) -> Report:
    """Writes the report into `out`. A failed run is listed there, and is not kept."""
    inputs = Inputs(columns, str(choose_device(device)), progress)
    rows = plan(request, inputs)
    (out / "runs").mkdir(parents=True, exist_ok=True)
    runs = {_file(out, run): run for row in rows for run in row.runs}
    measured = {file: _read(file) for file in runs if file.exists()}
    waiting = {file: run for file, run in runs.items() if file not in measured}
    reasons = {}
    for result, file in zip(_perform(list(waiting.values()), inputs, ray), waiting, strict=True):
        if isinstance(result, str):
            reasons[file] = result
        else:
            atomic.write(file, result.model_dump_json().encode())
            measured[file] = result

    results, failures = [], []
    for row in rows:
        files = {run.seed: _file(out, run) for run in row.runs}
        failures += [Failure(row.name, s, reasons[f]) for s, f in files.items() if f in reasons]
        if finished := [measured[file] for file in files.values() if file in measured]:
            results.append(Result.of(row, finished))
    title, name = SUITES[request.suite].title, report_name(request)
    report = Report(request.suite, title, request.profile, with_gains(results), failures)
    atomic.write(out / f"{name}.json", json.dumps(asdict(report), indent=1).encode())
    write_report(out / f"{name}.html", report)
    return report


def report_name(request: Request) -> str:
    """Each backbone is a column of its own in the papers, so it gets a report of its own."""
    if request.backbone is None:
        return request.suite
    backbone = re.sub(r"[^\w.]+", "-", request.backbone).strip("-.")
    return f"{request.suite}.{backbone[-LONGEST_NAME:]}"


def _perform(runs: Sequence[Run], inputs: Inputs, ray: str | None) -> Iterator[Measurement | str]:
    if ray is not None:
        results = spread(ray, partial(perform_elsewhere, inputs.columns), runs)
        return track(results, "Runs on the cluster", len(runs), inputs.progress)
    return (
        attempt(run, inputs, f"{run.method.name}, seed {run.seed} (run {number} of {len(runs)})")
        for number, run in enumerate(runs, start=1)
    )


def _file(out: Path, run: Run) -> Path:
    name = re.sub(r"[^\w+-]", "", run.method.name.rpartition(":")[2])
    return out / "runs" / f"{name}-seed{run.seed}-{run.key()}.json"


def _read(file: Path) -> Measurement:
    try:
        if (result := Measurement.model_validate_json(file.read_bytes())).matrix:
            return result
    except ValidationError:
        pass
    raise BudwoodError(f"{file} is damaged. Delete it, and that run will be repeated.")
