"""Which revision answers, and the batches in which it does."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from budwood.data import Decoded
from budwood.errors import BudwoodError
from budwood.model.asking.prediction import BasePredictor, Predictor
from budwood.model.methods.base import Opened
from budwood.model.repository import Repository
from budwood.results import Prediction, Unreadable

T = TypeVar("T")

log = logging.getLogger("uvicorn.error")


class Follower:
    """The folder's current revision or, while that cannot be loaded, the last one that could."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._last: Opened | None = None
        self.fault: str | None = None
        self.latest()

    def latest(self) -> Opened | None:
        """None before the first lesson, and once that has been undone."""
        folder = self._repository.folder
        try:
            is_empty = not folder.exists() and (not self._last or folder.undone())
            self._last = opened = None if is_empty else self._repository.read()
        except (BudwoodError, OSError) as error:
            if self.fault != str(error):
                log.warning("Still answering from the last good revision. %s", error)
            self.fault = str(error)
            return self._last
        self.fault = None
        return opened


@dataclass(eq=False)
class Question:
    predictor: Predictor
    image: Decoded
    answer: Future[Prediction | Unreadable] = field(default_factory=Future)


class Batcher:
    """Runs the network on one thread. Whatever arrives while it is busy makes the next batch."""

    def __init__(self, quickest: Callable[[Predictor], BasePredictor]) -> None:
        self._quickest = quickest
        self._waiting: list[Question] = []
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="budwood-predict")

    def ask(self, predictor: Predictor, image: Decoded) -> Future[Prediction | Unreadable]:
        question = Question(predictor, image)
        with self._lock:
            self._waiting.append(question)
        self._thread.submit(self._answer_a_batch)  # It finds none if an earlier turn took this one.
        return question.answer

    def between_batches(self, work: Callable[[], T]) -> Future[T]:
        return self._thread.submit(work)

    def _answer_a_batch(self) -> None:
        if not (batch := [q for q in self._take() if q.answer.set_running_or_notify_cancel()]):
            return
        try:
            predictor = self._quickest(batch[0].predictor)
            answered = list(predictor.predict(question.image for question in batch))
        except Exception as error:
            for question in batch:
                question.answer.set_exception(error)
        else:
            for question, (_, record) in zip(batch, answered, strict=True):
                question.answer.set_result(record)

    def _take(self) -> list[Question]:
        """The oldest question, and those for the same revision, task and options."""
        with self._lock:
            if not self._waiting:
                return []
            predictor = self._waiting[0].predictor
            alike = [question for question in self._waiting if question.predictor == predictor]
            batch = alike[: predictor.batch_size]
            self._waiting = [question for question in self._waiting if question not in batch]
            return batch
