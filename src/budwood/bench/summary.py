"""A row's runs, summed up over their seeds."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean, stdev
from typing import Any, Self

from budwood.baselines.base import Needs
from budwood.bench.measurement import Measurement
from budwood.bench.planning import Row
from budwood.bench.suites import Published
from budwood.wording import counted

METRICS = ("accuracy", "average_accuracy", "forgetting", "backward_transfer")


@dataclass(frozen=True)
class Result:
    """Figures are means over the seeds."""

    method: str
    settings: dict[str, Any]
    label: str
    networks: list[str]
    features: str
    peers: str  # equal for rows that had the same networks, features, images and tasks
    accuracy: float
    deviation: float | None
    accuracies: list[float]
    average_accuracy: float
    forgetting: float | None
    backward_transfer: float | None
    deviations: dict[str, float]  # by metric, if there are several seeds
    class_orders: list[list[str]]
    published: Published | None
    differences: list[str]
    needs: list[str]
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
    protocol: dict[str, Any]
    options: dict[str, Any]
    gain: float | None = None  # over `head`, where that ran too

    @classmethod
    def of(cls, row: Row, runs: Sequence[Measurement]) -> Self:
        def mean(name: str) -> Any:
            return _mean([getattr(run, name) for run in runs])

        first, failed = row.runs[0], len(row.runs) - len(runs)
        varied = [name for name in METRICS if len(runs) > 1 and mean(name) is not None]
        deviations = {name: stdev(getattr(run, name) for run in runs) for name in varied}
        protocol = asdict(first.protocol)
        images_and_networks = first.inputs[: len(row.networks) + len(first.protocol.data)]
        cut = [protocol[name] for name in ("name", "tasks", "first_task", "class_order")]
        given = images_and_networks, row.features, cut, row.needs.whole_test_tasks
        return cls(
            method=row.name,
            settings=row.settings,
            label=row.label,
            networks=row.networks,
            features=row.features,
            peers=hashlib.sha256(ascii(given).encode()).hexdigest()[:16],
            **{name: mean(name) for name in (*METRICS, "experts", "seconds", "cpu_seconds")},
            deviation=deviations.get("accuracy"),
            accuracies=[run.accuracy for run in runs],
            deviations=deviations,
            class_orders=[run.order for run in runs],
            published=row.published,
            differences=row.differences
            + [f"{counted(failed, 'failed seed')} left out"] * (failed > 0),
            needs=declared(row.needs),
            matrix=[
                [_mean(cells) for cells in zip(*lines, strict=True)]
                for lines in zip(*(run.matrix for run in runs), strict=True)
            ],
            along_stream=[
                (round(fmean(seen for seen, _ in points)), fmean(share for _, share in points))
                for points in zip(*(run.along_stream for run in runs), strict=True)
            ],
            stored_bytes=round(mean("stored_bytes")),
            bytes_per_task=round(mean("stored_bytes") / len(runs[0].matrix)),
            parameters=runs[0].parameters,
            rank=runs[0].rank,
            hardware=sorted({run.hardware for run in runs}),
            protocol=protocol,
            options=first.method.options,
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
    experiment: str
    results: list[Result]
    failures: list[Failure]


def with_gains(results: list[Result]) -> list[Result]:
    """Gains over Multi Head compare better than accuracies, as the paper names no checkpoint."""
    heads = {result.peers: result for result in results if result.label == "head"}
    return [
        replace(result, gain=result.accuracy - head.accuracy)
        if (head := heads.get(result.peers, result)) is not result
        else result
        for result in results
    ]


def declared(needs: Needs) -> list[str]:
    return [name for name, is_needed in asdict(needs).items() if is_needed]


def _mean(values: Sequence[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None
