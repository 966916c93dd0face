"""Changes to the model: one at a time, on a thread of their own, with progress to show."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from starlette.exceptions import HTTPException

from budwood.data import Sample, Source
from budwood.errors import BudwoodError
from budwood.model import Model, repository_of
from budwood.results import Update
from budwood.wording import cause

SECONDS_TO_STOP = 10

log = logging.getLogger("uvicorn.error")


@dataclass(frozen=True)
class Job:
    number: int
    kind: Literal["teach", "undo"]
    state: Literal["running", "done", "failed"] = "running"
    stage: str = "Starting"
    done: int = 0
    total: int | None = None
    update: Update | None = None
    checksum: str | None = None  # of the revision that it saved, if any
    error: str | None = None


class Teacher:
    def __init__(self, open_model: Callable[..., Model]) -> None:
        self.model = open_model(progress=self._report)
        repository_of(self.model).method_type().require("teach")
        self.job: Job | None = None  # the latest
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_stopping = False

    def teach(self, samples: Sequence[Sample], task: str | None) -> Job:
        source = Source(lambda: iter(samples), len(samples))
        return self._start("teach", lambda: self.model.learn(source, task=task))

    def undo(self, checksum: str) -> Job:
        def step_back() -> None:
            self.model.undo(checksum=checksum)

        return self._start("undo", step_back)

    def stop(self) -> None:
        """A running job ends at its next report of progress, and leaves the model as it was."""
        self._is_stopping = True
        if self._thread:
            self._thread.join(SECONDS_TO_STOP)

    def _start(self, kind: Literal["teach", "undo"], work: Callable[[], Update | None]) -> Job:
        with self._lock:
            if self.job and self.job.state == "running":
                raise HTTPException(409, "Another change is under way. Try again after it.")
            self.job = job = Job(self.job.number + 1 if self.job else 1, kind)
            # A daemon, since it may be waiting for another writer when the server stops.
            self._thread = threading.Thread(target=self._run, args=(job, work), daemon=True)
            self._thread.start()
        return job

    def _run(self, job: Job, work: Callable[[], Update | None]) -> None:
        folder = repository_of(self.model).folder
        folder.committed = None
        try:
            update = work()
            checksum = saved.checksum if (saved := folder.committed) else None
            self.job = replace(job, state="done", stage="Done", update=update, checksum=checksum)
        except Exception as error:
            if not isinstance(error, BudwoodError):
                log.exception("The job failed.")
            self.job = replace(job, state="failed", stage="Failed", error=cause(error))

    def _report(self, stage: str, done: int, total: int | None) -> None:
        if self._is_stopping:
            raise BudwoodError("The server is stopping.")
        assert self.job
        self.job = replace(self.job, stage=stage, done=done, total=total)
