"""Progress on standard error: bars on a terminal, and a few plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta

from budwood.cli.output import printable, warn

FIRST_LINE_SECONDS = 5
LINE_SECONDS = 30


class Lines:
    """Names each stage once, and says now and then how far a long one has come."""

    def __init__(self) -> None:
        self.starts: dict[str, tuple[float, int]] = {}
        self.next_line = time.monotonic() + FIRST_LINE_SECONDS

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if stage not in self.starts:
            warn(f"{stage}...")
            self.next_line = now + FIRST_LINE_SECONDS
        if stage not in self.starts or done == 0:
            self.starts[stage] = now, done
        started, done_at_start = self.starts[stage]
        if now < self.next_line or done <= done_at_start or done == total:
            return
        self.next_line = now + LINE_SECONDS
        if total is None:
            warn(f"{stage}: {done:,}")
        else:
            seconds = (now - started) / (done - done_at_start) * (total - done)
            warn(f"{stage}: {done:,} of {total:,}, about {timedelta(seconds=round(seconds))} left")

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

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        name = printable(stage)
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
