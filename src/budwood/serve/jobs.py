"""Long work on the model: one job at a time, on a thread of its own, with progress to show."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from starlette.exceptions import HTTPException

from budwood.errors import BudwoodError, LossError
from budwood.model import Model, repository_of
from budwood.results import (
    Calibration,
    Evaluation,
    Findings,
    Suggestion,
    Suspect,
    Unreadable,
    Update,
    Withdrawal,
)
from budwood.wording import cause

SECONDS_TO_STOP = 10
JOBS_REMEMBERED = 100

Kind = Literal[
    "teach", "boxes", "adapt", "undo", "redo", "rename", "forget", "withdraw",
    "suggest", "audit", "calibrate", "evaluate", "add", "export",
]  # fmt: skip
Work = Callable[[], object]

log = logging.getLogger("uvicorn.error")


@dataclass(frozen=True)
class Job:
    """Work that takes a while. Poll `GET /job` until its `state` is no longer `running`."""

    number: int
    kind: Kind
    state: Literal["running", "done", "failed"] = "running"
    stage: str = "Starting"
    done: int = 0
    total: int | None = None
    update: Update | None = None
    checksum: str | None = None
    error: str | None = None
    revision: int | None = None
    withdrawal: Withdrawal | None = None
    suggestions: list[Suggestion | Unreadable] | None = None
    suspects: list[Suspect | Unreadable] | None = None
    accuracy: float | None = None
    judged: int | None = None
    unjudged: int | None = None
    calibration: Calibration | None = None
    notes: list[str] | None = None
    conflicts: list[str] | None = None
    needs_force: bool = False


# The field that holds what a job of this kind returns.
RESULTS: Mapping[Kind, str] = {
    "teach": "update",
    "boxes": "update",
    "adapt": "update",
    "withdraw": "withdrawal",
    "suggest": "suggestions",
    "audit": "suspects",
    "calibrate": "calibration",
}


class Jobs:
    def __init__(self, open_model: Callable[..., Model]) -> None:
        self.model = open_model(progress=self._report)
        self._jobs: dict[str | int, Job] = {}  # the oldest first, by their keys or else numbers
        self._latest: str | int = 0
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._is_stopping = False

    def find(self, number: int | None = None, key: str | None = None) -> Job | None:
        """Given neither, the latest."""
        with self._lock:
            if number is not None:
                return next((job for job in self._jobs.values() if job.number == number), None)
            return self._jobs.get(self._latest if key is None else key)

    def start(self, kind: Kind, work: Work, key: str | None = None, **fields: Any) -> Job:
        """A key that has been used gives its job again, so a request can be repeated safely."""
        with self._lock:
            if key is not None and key in self._jobs:
                return self._jobs[key]
            if (last := self.find()) and last.state == "running":
                raise HTTPException(409, "Another change is under way. Try again after it.")
            job = Job(last.number + 1 if last else 1, kind, **fields)
            self._latest = job.number if key is None else key
            self._jobs[self._latest] = job
            if len(self._jobs) > JOBS_REMEMBERED:
                del self._jobs[next(iter(self._jobs))]
            # A daemon, since it may be waiting for another writer when the server stops.
            self._thread = threading.Thread(target=self._run, args=(kind, work), daemon=True)
            self._thread.start()
        return job

    def stop(self) -> None:
        """A running job ends at its next report of progress, and leaves the model as it was."""
        self._is_stopping = True
        if self._thread:
            self._thread.join(SECONDS_TO_STOP)

    def _run(self, kind: Kind, work: Work) -> None:
        folder = repository_of(self.model).folder
        folder.committed = None
        try:
            result = work()
        except Exception as error:
            if not isinstance(error, BudwoodError):
                log.exception("The job failed.")
            needs_force = isinstance(error, LossError)
            self._amend(state="failed", stage="Failed", error=cause(error), needs_force=needs_force)
            return
        if saved := folder.committed:
            self._amend(revision=saved.revision, checksum=saved.checksum)
        fields = {RESULTS[kind]: result} if kind in RESULTS else {}
        if isinstance(result, Findings):
            fields |= {"judged": result.judged, "unjudged": result.unjudged}
        if isinstance(result, Evaluation):  # Its whole record holds pictures.
            counts = {"judged": result.images, "unjudged": sum(result.unlearned.values())}
            fields |= {"accuracy": result.accuracy, "notes": result.notes, **counts}
        self._amend(state="done", stage="Done", done=0, total=None, **fields)

    def _report(self, stage: str, done: int, total: int | None) -> None:
        if self._is_stopping:
            raise BudwoodError("The server is stopping.")
        self._amend(stage=stage, done=done, total=total)

    def _amend(self, **fields: Any) -> None:
        with self._lock:
            if job := self.find():
                self._jobs[self._latest] = replace(job, **fields)
