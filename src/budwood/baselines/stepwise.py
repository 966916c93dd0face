from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from budwood.baselines.built_in import BuiltIn
from budwood.errors import ModelError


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
