"""Progress on standard error: bars on a terminal, and a few plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta

from budwood.cli.output import warn
from budwood.wording import printable

FIRST_LINE_SECONDS = 5
LINE_SECONDS = 30


@dataclass
class Stage:
    started: float
    next_line: float
    done: int = 0
    done_at: float = 0

    def pace(self) -> float:
        """Seconds for each unit so far."""
        return (self.done_at - self.started) / self.done

    def describe(self, total: int | None) -> str:
        if total is None:
            return f"{self.done:,}"
        seconds = self.pace() * (total - self.done)
        return f"{self.done:,} of {total:,}, about {timedelta(seconds=round(seconds))} left"


class Lines:
    """Names each stage once, and says now and then how far a long one has come."""

    def __init__(self) -> None:
        self.stages: dict[str, Stage] = {}

    def __call__(self, name: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if name not in self.stages:
            warn(f"{name}...")
        if name not in self.stages or done == 0:
            self.stages[name] = Stage(started=now, next_line=now + FIRST_LINE_SECONDS)
        stage = self.stages[name]
        # Images are reported a batch at a time. Only a wait shows that the batch was whole.
        if now >= stage.next_line and stage.done and now - stage.done_at >= stage.pace():
            warn(f"{name}: {stage.describe(total)}")
            stage.next_line = now + LINE_SECONDS
        stage.done, stage.done_at = done, now

    def close(self) -> None:
        """Lines leave nothing to clear away."""


class Bars:
    """A bar for each stage under way. After `close`, the next report draws them again."""

    def __init__(self) -> None:
        from rich import console, progress

        self.display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )

    def __call__(self, name: str, done: int, total: int | None) -> None:
        name = printable(name)
        for task in self.display.tasks:
            # A stage of unknown length is over when another one reports.
            is_over = (
                done == 0 if task.description == name else task.total in (None, task.completed)
            )
            if is_over:
                self.display.remove_task(task.id)
        shown = {task.description: task.id for task in self.display.tasks}
        if name not in shown:
            shown[name] = self.display.add_task(name, total=total, completed=done)
            self.display.start()
        self.display.update(shown[name], total=total, completed=done)

    def close(self) -> None:
        for task in self.display.task_ids:
            self.display.remove_task(task)
        if self.display.live.is_started:
            self.display.stop()


@contextmanager
def showing_progress() -> Iterator[Bars | Lines]:
    """A listener for the library. Close it before printing, or the bars draw over the text."""
    listener: Bars | Lines = Bars() if sys.stderr.isatty() else Lines()
    with closing(listener):
        yield listener
