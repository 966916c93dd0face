from typing import NamedTuple

import torch
from torch import Tensor


class Buffer(NamedTuple):
    """The newest expert's latest images, oldest first. Every field has a row per image."""

    pixels: Tensor
    targets: Tensor  # rows of the expert's head
    held_out: Tensor  # true for the images that its autoencoder must not train on
    frozen_errors: Tensor  # a column per frozen expert: they never change, so each is scored once

    @property
    def size(self) -> int:
        return len(self.pixels)

    def rows(self, chosen: Tensor) -> "Buffer":
        return Buffer(*(field[chosen] for field in self))

    def pushed(self, batch: "Buffer", capacity: int) -> "Buffer":
        """First in, first out."""
        return Buffer(*(torch.cat(pair)[-capacity:] for pair in zip(self, batch, strict=True)))
