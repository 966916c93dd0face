"""What one run measures, and the metrics that follow from it."""

import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean

import torch
from pydantic import BaseModel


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


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} {device.type}, threads: {torch.get_num_threads()}"


def _measured(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None]
