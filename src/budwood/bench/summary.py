"""A row's runs, summed up over their seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from statistics import fmean, stdev
from typing import Self

from budwood.baselines.base import Needs
from budwood.bench.measurement import Measurement
from budwood.bench.planning import Row
from budwood.bench.protocols import BaseProtocol
from budwood.bench.suites import Published
from budwood.wording import counted


@dataclass(frozen=True)
class Result:
    """Figures are means over the seeds."""

    method: str
    accuracy: float
    deviation: float | None
    accuracies: list[float]
    published: Published | None
    differences: list[str]
    needs: list[str]
    forgetting: float | None
    matrix: list[list[float | None]]
    along_stream: list[tuple[int, float]]
    stored_bytes: int
    bytes_per_task: int
    parameters: float | None
    rank: int | None
    experts: float | None
    seconds: float
    cpu_seconds: float
    hardware: list[str]
    protocol: BaseProtocol
    options: dict[str, float]
    gain: float | None = None  # over `head`, where that ran too

    @classmethod
    def of(cls, row: Row, runs: Sequence[Measurement]) -> Self:
        accuracies = [run.accuracy for run in runs]
        stored = fmean(run.stored_bytes for run in runs)
        failed = len(row.runs) - len(runs)
        partial = [f"{counted(failed, 'failed seed')} left out"] if failed else []
        return cls(
            method=row.name,
            accuracy=fmean(accuracies),
            deviation=stdev(accuracies) if len(runs) > 1 else None,
            accuracies=accuracies,
            published=row.published,
            differences=row.differences + partial,
            needs=declared(row.needs),
            forgetting=_mean([run.forgetting for run in runs]),
            matrix=[
                [_mean(cells) for cells in zip(*lines, strict=True)]
                for lines in zip(*(run.matrix for run in runs), strict=True)
            ],
            along_stream=[
                (points[0][0], fmean(accuracy for _, accuracy in points))
                for points in zip(*(run.along_stream for run in runs), strict=True)
            ],
            stored_bytes=round(stored),
            bytes_per_task=round(stored / len(runs[0].matrix)),
            parameters=runs[0].parameters,
            rank=runs[0].rank,
            experts=_mean([run.experts for run in runs]),
            seconds=fmean(run.seconds for run in runs),
            cpu_seconds=fmean(run.cpu_seconds for run in runs),
            hardware=sorted({run.hardware for run in runs}),
            protocol=row.runs[0].protocol,
            options=row.runs[0].method.options,
        )


@dataclass(frozen=True)
class Failure:
    method: str
    seed: int
    reason: str


@dataclass(frozen=True)
class Report:
    suite: str
    title: str
    profile: str
    results: list[Result]
    failures: list[Failure]


def with_gains(results: list[Result]) -> list[Result]:
    """Gains over Multi Head compare better than accuracies, as the paper names no checkpoint."""
    head = next((result for result in results if result.method == "head"), None)
    return [
        replace(result, gain=result.accuracy - head.accuracy)
        if head and result is not head
        else result
        for result in results
    ]


def declared(needs: Needs) -> list[str]:
    return [field.name for field in fields(needs) if getattr(needs, field.name)]


def _mean(values: Sequence[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None
