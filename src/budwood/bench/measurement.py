"""What one run measures, and the metrics that follow from it."""

import platform
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from pydantic import BaseModel
from torch import Tensor

from budwood.bench.curves import recording
from budwood.bench.resuming import Snapshot
from budwood.errors import BudwoodError
from budwood.progress import Progress

CPU_INFO = Path("/proc/cpuinfo")


class Watchers(NamedTuple):
    """Where a run leaves word of how far it is."""

    stage: str
    progress: Progress
    snapshot: Snapshot
    logs: Path


class Measurement(BaseModel, extra="forbid"):
    # Row i, column j ≤ i: the accuracy on task j after task i, or None if it was not measured.
    matrix: list[list[float | None]] = []
    # After each task: the images learned so far, and the accuracy on all the classes so far.
    along_stream: list[tuple[int, float]] = []
    order: list[str] = []  # of the classes, or of the domains
    logged: dict[str, int] = {}  # the points of each curve
    stored_bytes: int = 0
    parameters: float | None = None
    rank: int | None = None
    experts: int | None = None
    seconds: float = 0
    cpu_seconds: float = 0
    hardware: str = ""

    @property
    def accuracy(self) -> float:
        """The mean over tasks, at the end."""
        return fmean(_measured(self.matrix[-1]))

    @property
    def average_accuracy(self) -> float:
        """The mean, over the ends of the tasks, of the accuracy on all that had been taught."""
        if self.along_stream:
            return fmean(accuracy for _, accuracy in self.along_stream)
        # A named task stays as it was learned, so it is not tested again until the end.
        learned = _measured([row[-1] for row in self.matrix])
        return fmean([*(fmean(learned[:end]) for end in range(1, len(learned))), self.accuracy])

    @property
    def backward_transfer(self) -> float | None:
        """The mean change in an earlier task's accuracy, from when it was learned to the end."""
        learned, last = _measured([row[-1] for row in self.matrix]), _measured(self.matrix[-1])
        return fmean(last[:-1]) - fmean(learned[:-1]) if len(last) > 1 else None

    @property
    def forgetting(self) -> float | None:
        """The mean fall from an earlier task's best accuracy to its last."""
        *earlier, last = self.matrix
        falls = [
            max(_measured([row[task] for row in earlier[task:]])) - final
            for task, final in enumerate(_measured(last[:-1]))
        ]
        return fmean(falls) if falls else None

    @contextmanager
    def learning(self, logs: Path) -> Iterator[None]:
        """Counts the time inside as spent on the next task, and keeps what the method logs."""
        with recording(logs, len(self.matrix), self.logged):
            wall, cpu = time.perf_counter(), time.process_time()
            yield
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.seconds += time.perf_counter() - wall
        self.cpu_seconds += time.process_time() - cpu


def require_finite(tensors: Iterable[Tensor]) -> None:
    """A diverged network still answers, and its chance accuracy would pass for a result."""
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise BudwoodError("Training diverged: the loss or the weights are not finite.")


def hardware(device: torch.device) -> str:
    host = f"{_processor()}, threads: {torch.get_num_threads()}"
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)} with {host}"
    return host if device.type == "cpu" else f"{device.type} with {host}"


def _processor() -> str:
    with suppress(OSError):
        if named := re.search(r"^model name\s*: (.+)", CPU_INFO.read_text(), re.MULTILINE):
            return named[1].strip()
    return platform.processor() or platform.machine()


def _measured(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None]
