from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

BATCH_SIZE = 10


@dataclass
class Batcher:
    """Cuts a stream into the paper's batches, and holds the images that do not yet fill one."""

    pixels: Tensor
    labels: list[str]

    def add(self, pixels: Tensor, labels: Sequence[str]) -> list[tuple[Tensor, list[str]]]:
        """The batches that these images complete."""
        pixels, labels = torch.cat([self.pixels, pixels]), [*self.labels, *labels]
        whole = len(labels) - len(labels) % BATCH_SIZE
        self.pixels, self.labels = pixels[whole:].clone(), labels[whole:]
        starts = range(0, whole, BATCH_SIZE)
        return [(pixels[i : i + BATCH_SIZE], labels[i : i + BATCH_SIZE]) for i in starts]

    def drain(self) -> tuple[Tensor, list[str]]:
        waiting = self.pixels, self.labels
        self.pixels, self.labels = self.pixels[:0], []
        return waiting

    def rename(self, old: str, new: str) -> None:
        self.labels = [new if label == old else label for label in self.labels]

    def forget(self, name: str) -> None:
        others = [row for row, label in enumerate(self.labels) if label != name]
        self.pixels, self.labels = self.pixels[others], [self.labels[row] for row in others]
