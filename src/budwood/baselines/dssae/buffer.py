"""The images that DSSAE holds: those that wait for a batch, and the newest expert's buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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


class Buffer(NamedTuple):
    """The newest expert's latest images, oldest first. Every field has a row per image."""

    pixels: Tensor
    targets: Tensor  # rows of the expert's head
    held_out: Tensor  # true for the images that its autoencoder must not train on
    # A column per frozen expert. They never change, so an image is scored once, in a full buffer.
    frozen_errors: Tensor

    @property
    def size(self) -> int:
        return len(self.pixels)

    def rows(self, chosen: Tensor) -> "Buffer":
        return Buffer(*(field[chosen] for field in self))

    def pushed(self, batch: "Buffer", capacity: int) -> "Buffer":
        """First in, first out."""
        return Buffer(*(torch.cat(pair)[-capacity:] for pair in zip(self, batch, strict=True)))
