"""Decoded images to predictions, a batch at a time."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice

import torch

from budwood.backbones import fast_precision
from budwood.data import Decoded
from budwood.errors import BudwoodError, ModelError
from budwood.learners.answers import Answer
from budwood.model.keeper import Opened
from budwood.model.methods import batch_of
from budwood.results import Candidate, Prediction, Unreadable
from budwood.store import Manifest
from budwood.wording import listed


@dataclass(frozen=True)
class Predictor:
    opened: Opened
    device: torch.device
    task: str | None
    top: int
    batch_size: int | None
    fast: bool
    unknown_rate: float

    def __post_init__(self) -> None:
        if not self.opened.manifest.contents.experts:
            raise ModelError("The model is empty: it has no classes. Teach it some with `learn`.")
        require_task(self.opened.manifest, self.task)
        for option, value in (("top", self.top), ("the batch size", self.batch_size)):
            if value is not None and value < 1:
                raise BudwoodError(f"Give at least 1 for {option}, not {value}.")
        if not 0 <= self.unknown_rate <= 1:
            raise BudwoodError(f"The unknown rate must be from 0 to 1, not {self.unknown_rate}.")

    def predict(
        self, images: Iterable[Decoded]
    ) -> Iterator[tuple[Decoded, Prediction | Unreadable]]:
        images = iter(images)
        while batch := list(islice(images, self.batch_size or self.opened.method.batch_size)):
            answers = iter(self._answers([image for image in batch if not image.error]))
            for image in batch:
                if image.error:
                    yield image, Unreadable(image.name, image.error)
                else:
                    yield image, self._prediction(image.name, next(answers))

    def _answers(self, images: list[Decoded]) -> list[Answer]:
        if not images:
            return []
        with fast_precision(self.device) if self.fast else nullcontext():
            return self.opened.method.answer(batch_of(images), self.task)

    def _prediction(self, path: str, answer: Answer) -> Prediction:
        scores, places = answer.probabilities.topk(min(self.top, len(answer.classes)))
        top = [
            Candidate(answer.classes[place], score)
            for place, score in zip(places.tolist(), scores.tolist(), strict=True)
        ]
        unknown = answer.unknown_level > 1 - self.unknown_rate
        return Prediction(path, top[0].label, top[0].score, answer.expert, unknown, top)


def require_task(manifest: Manifest, task: str | None) -> None:
    names = [expert.name for expert in manifest.contents.experts]
    if task is not None and task not in names:
        raise ModelError(f"There is no task '{task}'. The model has {listed(names) or 'none'}.")
