"""What one run measures, and the metrics that follow from it."""

import platform
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean

import torch
from pydantic import BaseModel
from torch import Tensor

from budwood.errors import BudwoodError

CPU_INFO = Path("/proc/cpuinfo")


class Measurement(BaseModel, extra="forbid"):
    # Row i, column j ≤ i: the accuracy on task j after task i, or None if it was not measured.
    matrix: list[list[float | None]] = []
    # After each task: the images learned so far, and the accuracy on all the classes so far.
    along_stream: list[tuple[int, float]] = []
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
    def forgetting(self) -> float | None:
        """The mean fall from an earlier task's best accuracy to its last."""
        *earlier, last = self.matrix
        falls = [
            max(_measured([row[task] for row in earlier[task:]])) - final
            for task, final in enumerate(_measured(last[:-1]))
        ]
        return fmean(falls) if falls else None

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Counts the time inside as time spent learning."""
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
