"""The base classes of budwood's own learners."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from budwood.baselines.base import Learner, Setting
from budwood.baselines.parts.memories import Pile
from budwood.errors import DataError, ModelError


class BuiltIn(Learner):
    """What budwood's own learners share, and a user's `Learner` is not promised."""

    # Keywords under which the conformance suite's few hundred small digits are learned quickly.
    test_settings: ClassVar[dict[str, float]] = {}

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.classes: list[str] = []  # in order of first sight

    @property
    def expert_count(self) -> int | None:
        """For the methods that grow."""
        return None

    def accept(self, images: Tensor, labels: Sequence[str] | None = None) -> Tensor:
        """The channels that it reads, on its device. Call it before changing any state."""
        return self.checked(images, labels).to(self.setting.device)

    def checked(self, images: Tensor, labels: Sequence[str] | None = None) -> Tensor:
        """The same on the CPU."""
        size = self.setting.image_size
        are_stand_ins = self.needs.only_features and images.dim() == 2
        if images.dtype != torch.uint8 or not (
            are_stand_ins or images.shape[1:] == (3, size, size)
        ):
            raise DataError(
                f"Expected uint8 images shaped (N, 3, {size}, {size}), "
                f"but got {images.dtype} shaped {tuple(images.shape)}."
            )
        if labels is not None and len(labels) != len(images):
            raise DataError(f"Got {len(images)} images but {len(labels)} labels.")
        return (images if self.needs.pretraining else images[:, : self.setting.channels]).cpu()

    def class_indices(self, labels: Sequence[str]) -> Tensor:
        """Each label's place in `classes`, which takes in the names that are new."""
        places = {name: place for place, name in enumerate(self.classes)}
        indices = [places.setdefault(label, len(places)) for label in labels]
        self.classes = list(places)
        return torch.tensor(indices, dtype=torch.long, device=self.setting.device)


class Stepwise(BuiltIn):
    """A method written in class indices: a `step` for each batch, and a score for each class."""

    @abstractmethod
    def step(self, pixels: Tensor, targets: Tensor) -> None:
        """Learn from a batch that is not empty. Its classes are in `classes` already."""

    @abstractmethod
    def scores(self, pixels: Tensor) -> Tensor:
        """A column for each of the first classes, or for all. The largest is the prediction."""

    def observe(self, images: Tensor, labels: Sequence[str]) -> None:
        pixels = self.accept(images, labels)
        if len(pixels):
            self.step(pixels, self.class_indices(labels))

    @torch.no_grad()
    def predict(self, images: Tensor) -> list[str]:
        if not self.classes:
            raise ModelError("Nothing has been learned yet: observe some images first.")
        pixels = self.accept(images)
        best = self.scores(pixels).argmax(dim=1).tolist() if len(pixels) else []
        return [self.classes[index] for index in best]

    def draw_rows(self, size: int, count: int) -> Tensor:
        """`count` of the numbers below `size`, with replacement."""
        return torch.randint(size, (count,), generator=self.generator)


class TaskByTask(Stepwise):
    """A method that holds a task's images, and learns them all when the task ends."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.task = Pile()

    @abstractmethod
    def learn_task(self, pixels: Tensor, targets: Tensor) -> None:
        """Learn from a whole task, which is not empty."""

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        self.task.add(pixels, targets)

    def end_task(self) -> None:
        if self.task:
            self.learn_task(*self.task.drain())

    def finish(self) -> None:
        self.end_task()
