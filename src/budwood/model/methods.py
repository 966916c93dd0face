"""What a model asks of the method that it stores, and how `experts` provides it."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from budwood.answers import Answer, Outcome
from budwood.backbones import batch_size_for
from budwood.data import Decoded
from budwood.experts.ensemble import Experts
from budwood.experts.lesson import Lesson
from budwood.experts.teaching import Recipe
from budwood.progress import Progress
from budwood.store import Contents


class Method(Protocol):
    @property
    def batch_size(self) -> int: ...

    def contents(self) -> Contents: ...

    def answer(self, pixels: Tensor, task: str | None) -> list[Answer]: ...

    def take(
        self, images: Sequence[Decoded], task: str | None, seed: int, progress: Progress
    ) -> Outcome:
        """Learn the next stretch of a stream."""

    def finish(self) -> None:
        """No more is coming for now, so be ready to answer for all that came."""

    def rename(self, old: str, new: str, holder: str) -> None: ...

    def forget(self, label: str | None, holder: str) -> None: ...


class StoredExperts(Experts):
    @property
    def batch_size(self) -> int:
        return batch_size_for(self.backbone)

    def take(
        self, images: Sequence[Decoded], task: str | None, seed: int, progress: Progress
    ) -> Outcome:
        # Of an image's repeats the last has the say, which makes a new label a correction.
        labels = {image.digest: str(image.label) for image in images}
        pixels = {image.digest: pixels_of(image) for image in images}
        lesson = Lesson.held_in_memory(pixels, labels, progress)
        outcome = self.learn(lesson, task, Recipe(seed=seed), in_order=True)
        corrected = len({(image.digest, image.label) for image in images}) - len(labels)
        outcome.relabelled += corrected
        outcome.already_learned += len(images) - len(labels) - corrected
        return outcome

    def finish(self) -> None:
        """Every stretch is learned in full as it comes."""


def pixels_of(image: Decoded) -> Tensor:
    return torch.from_numpy(np.array(image.pixels)).permute(2, 0, 1)


def batch_of(images: Sequence[Decoded]) -> Tensor:
    arrays = [np.asarray(image.pixels) for image in images]
    return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)
