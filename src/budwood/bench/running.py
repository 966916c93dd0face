"""Runs a suite. Each finished run is a file, so a stopped suite goes on where it was."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, takewhile
from pathlib import Path

from pydantic import ValidationError

from budwood import atomic
from budwood.backbones import choose_device
from budwood.bench.gathering import gather, joined, json_of, keep_row
from budwood.bench.measurement import Measurement
from budwood.bench.planning import Request, Row, plan
from budwood.bench.runs import Inputs, Run, attempt, perform_elsewhere
from budwood.bench.suites import SUITES
from budwood.bench.summary import Failure, Report, Result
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
    """Writes the reports into `out`. A failed run is listed there, and is not kept."""
    inputs = Inputs(columns, str(choose_device(device)), progress)
    rows, name = plan(request, inputs), report_name(request)
    (out / "runs").mkdir(parents=True, exist_ok=True)
    waiting = {r.name: (row, r) for row in rows for r in row.runs if _read(out, r) is None}
    outcomes = zip(
        [*waiting], _perform(list(waiting.values()), inputs, ray, out / "logs"), strict=True
    )
    reasons: dict[str, str] = {}
    reports = []

    def report_of(row: Row, runs: list[Run]) -> Report:
        finished = list(filter(None, (_read(out, run) for run in runs)))
        results = [Result.of(replace(row, runs=runs), finished)] if finished else []
        failures = [Failure(row.label, r.seed, reasons[r.name]) for r in runs if r.name in reasons]
        title = SUITES[request.suite].title
        return Report(request.suite, title, request.profile, request.experiment, results, failures)

    for row in rows:  # Each is kept as it ends, so `--report` has it while the others run.
        while any(run.name in waiting for run in row.runs):
            run_name, outcome = next(outcomes)
            del waiting[run_name]
            if isinstance(outcome, str):
                reasons[run_name] = outcome
            else:
                atomic.write(out / "runs" / f"{run_name}.json", outcome.model_dump_json().encode())
        reports.append(report_of(row, row.runs))
        further = (replace(row.runs[0], seed=seed) for seed in count(len(row.runs)))
        every_seed = [*row.runs, *takewhile(partial(_read, out), further)]
        keep_row(out, name, row.label, report_of(row, every_seed))
    next(outcomes, None)  # lets a cluster close
    atomic.write(out / f"{name}.json", json_of(joined(reports)))
    gather(out, name)
    return joined(reports)


def report_name(request: Request) -> str:
    """Each backbone is a column of its own in the papers, so it gets a report of its own."""
    backbone = re.sub(r"[^\w.]+", "-", request.backbone or "").strip("-.")[-LONGEST_NAME:]
    return ".".join(filter(None, [request.suite, backbone, "validation" * request.validation]))


def _perform(
    runs: list[tuple[Row, Run]], inputs: Inputs, ray: str | None, logs: Path
) -> Iterator[Measurement | str]:
    if ray is not None:
        work = partial(perform_elsewhere, inputs.columns, logs.absolute())
        results = spread(ray, work, [run for _, run in runs])
        return track(results, "Runs on the cluster", len(runs), inputs.progress)
    return (
        attempt(run, inputs, f"{row.label}, seed {run.seed} (run {number} of {len(runs)})", logs)
        for number, (row, run) in enumerate(runs, start=1)
    )


def _read(out: Path, run: Run) -> Measurement | None:
    if not (file := out / "runs" / f"{run.name}.json").exists():
        return None
    with suppress(ValidationError):
        if (result := Measurement.model_validate_json(file.read_bytes())).matrix:
            return result
    raise BudwoodError(f"{file} is damaged. Delete it, and that run will be repeated.")
