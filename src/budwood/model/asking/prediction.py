"""Decoded images to predictions, a batch at a time. Only `Predictor` needs torch."""

import heapq
import logging
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from budwood.config import DEFAULT_TOP, DEFAULT_UNKNOWN_RATE, FEWEST_FOR_UNKNOWN
from budwood.data import Columns, Decoded, Preprocessing, Source, decode, open_unlabelled
from budwood.errors import BudwoodError, ModelError
from budwood.experts.answers import Answer
from budwood.results import Candidate, Prediction, Unreadable
from budwood.store import ExpertRecord, Manifest
from budwood.store.promises import Promises
from budwood.wording import listed

if TYPE_CHECKING:
    import torch

    from budwood.model.methods.base import Opened


@dataclass(frozen=True)
class PredictionOptions:
    task: str | None = None
    top: int = DEFAULT_TOP
    batch_size: int | None = None
    fast: bool = False
    unknown_rate: float = DEFAULT_UNKNOWN_RATE
    max_anomaly: float | None = None  # past which a good part is unknown, in place of the rate

    def __post_init__(self) -> None:
        for option, value in (("top", self.top), ("the batch size", self.batch_size)):
            if value is not None and value < 1:
                raise BudwoodError(f"Give at least 1 for {option}, not {value}.")
        if not 0 <= self.unknown_rate <= 1:
            raise BudwoodError(f"The unknown rate must be from 0 to 1, not {self.unknown_rate}.")
        if self.max_anomaly is not None and not self.max_anomaly > 0:
            raise BudwoodError(f"The most anomaly must be above 0, not {self.max_anomaly}.")


class BasePredictor(ABC):
    options: PredictionOptions

    @property
    @abstractmethod
    def manifest(self) -> Manifest: ...

    @property
    @abstractmethod
    def batch_size(self) -> int: ...

    @abstractmethod
    def _answers(self, images: list[Decoded]) -> list[Answer]: ...

    def notes(self) -> Iterator[str]:
        task = self.options.task
        yield from unknown_notes(self.manifest, None if task is None else [task])
        yield from self.promises.notes()

    def read(
        self, inputs: Any, columns: Columns, bgr: bool = False
    ) -> tuple[Iterator[Decoded], int]:
        """The images that are to be predicted, and their number."""
        source = self.open(inputs, columns)
        return decode(source, preprocessing_of(self.manifest, bgr)), source.count

    def open(self, inputs: Any, columns: Columns) -> Source:
        source = open_unlabelled(inputs, columns=columns)
        for note in [*source.notes, *self.notes()]:
            logging.getLogger("budwood").info(note)
        return source

    def predict(
        self, images: Iterable[Decoded]
    ) -> Iterator[tuple[Decoded, Prediction | Unreadable]]:
        images = iter(images)
        while batch := list(islice(images, self.batch_size)):
            readable = [image for image in batch if not image.error]
            answers = iter(self._answers(readable) if readable else [])
            for image in batch:
                if image.error:
                    yield image, Unreadable(image.name, image.error)
                else:
                    yield image, self._prediction(image, next(answers))

    def answers(self, images: Iterable[Decoded]) -> Iterator[tuple[Decoded, Prediction, Answer]]:
        """For readable images, with all that their predictions were made of."""
        images = iter(images)
        while batch := list(islice(images, self.batch_size)):
            for image, answer in zip(batch, self._answers(batch), strict=True):
                yield image, self._prediction(image, answer), answer

    @cached_property
    def promises(self) -> Promises:
        return Promises(self.manifest, self.options.task, self.options.fast)

    @cached_property
    def normals(self) -> dict[str, str]:
        """The class of good parts, of each asked expert that has one."""
        experts = asked_experts(self.manifest, self.options.task)
        normals = {expert.name: expert.normal for expert in experts if expert.normal is not None}
        if self.options.max_anomaly is not None and not normals:
            raise ModelError("--max-anomaly needs a class of good parts. Name one with --normal.")
        return normals

    def _prediction(self, image: Decoded, answer: Answer) -> Prediction:
        scored = zip(answer.classes, answer.probabilities.tolist(), strict=True)
        best = heapq.nlargest(self.options.top, scored, key=lambda pair: pair[1])
        top = [Candidate(label, score) for label, score in best]
        unknown = answer.unknown_level > 1 - self.options.unknown_rate
        is_good = self.normals.get(answer.expert) == top[0].label
        if is_good and self.options.max_anomaly is not None:
            unknown = (answer.anomaly or 0) > self.options.max_anomaly
        limits = self.promises.limits(answer.expert, top[0].label)
        signs = top[0].score, answer.anomaly or 0, answer.unknown_level
        accepted = None if limits is None else limits.admit(*signs) and not unknown
        return Prediction(
            image.name,
            top[0].label,
            top[0].score,
            answer.expert,
            unknown,
            top,
            answer.unknown_level,
            notes=list(image.notes),
            anomaly=answer.anomaly,
            accepted=accepted,
            stale=self.promises.are_stale(answer.expert),
        )


@dataclass(frozen=True)
class Predictor(BasePredictor):
    opened: "Opened"
    device: "torch.device"
    options: PredictionOptions

    def __post_init__(self) -> None:
        require_classes(self.manifest, self.options.task)

    @property
    def manifest(self) -> Manifest:
        return self.opened.manifest

    @property
    def batch_size(self) -> int:
        return self.options.batch_size or self.opened.method.batch_size

    def _answers(self, images: list[Decoded]) -> list[Answer]:
        from budwood.backbones import fast_precision
        from budwood.model.methods.base import batch_of

        backbone = self.opened.method.backbone  # which may have stayed on the CPU
        device = backbone.device if backbone else self.device
        with fast_precision(device) if self.options.fast else nullcontext():
            return self.opened.method.answer(batch_of(images), self.options.task)


def preprocessing_of(manifest: Manifest, bgr: bool) -> Preprocessing:
    return Preprocessing(manifest.image_size, manifest.preprocessing, manifest.value_range, bgr)


def asked_experts(manifest: Manifest, task: str | None) -> list[ExpertRecord]:
    return [expert for expert in manifest.contents.experts if task in (None, expert.name)]


def unknown_notes(manifest: Manifest, tasks: Container[str] | None = None) -> Iterator[str]:
    experts = manifest.contents.experts if manifest.backbone else []
    asked = [expert for expert in experts if tasks is None or expert.name in tasks]
    if off := [each.name for each in asked if each.normal is None and not each.marks_unknown]:
        yield f"`unknown` is off for {listed(off)}, with too few images to tell a stranger by."
    for expert in asked:
        if expert.normal is not None and expert.classes[expert.normal] < FEWEST_FOR_UNKNOWN:
            yield (
                f"'{expert.name}' has too few '{expert.normal}' images to measure how they vary, "
                f"so its threshold is rough. Teach it at least {FEWEST_FOR_UNKNOWN}."
            )


def require_classes(manifest: Manifest, task: str | None) -> None:
    if not manifest.contents.experts:
        raise ModelError("The model is empty: it has no classes. Teach it some with `learn`.")
    require_task(manifest, task)


def require_task(manifest: Manifest, task: str | None) -> None:
    names = [expert.name for expert in manifest.contents.experts]
    if task is not None and task not in names:
        raise ModelError(f"There is no task '{task}'. The model has {listed(names) or 'none'}.")
