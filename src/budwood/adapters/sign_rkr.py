"""W + g·u·sign(L)·sign(R): one bit per factor entry, as in Mask-RKR, but with no base to lean on.

Each layer learns its gain g. The unit u = std(W)/√K makes a gain mean the same in every layer.
"""

import math

import torch
from torch import Tensor, nn

from budwood.adapters.base import Adapter, Changes
from budwood.adapters.change import Change, straight_through
from budwood.adapters.low_rank import LowRank, factor_shapes, low_rank
from budwood.adapters.packing import Packed, Reader
from budwood.backbones import Backbone, Layer

LATENT_SIZE = 0.01
FIRST_GAIN = 0.02


class Signs(Change):
    def __init__(self, left: Tensor, right: Tensor, gain: Tensor, unit: Tensor) -> None:
        super().__init__()
        self.left, self.right, self.gain = map(nn.Parameter, (left, right, gain))
        self.unit = nn.Buffer(unit)

    def forward(self, layer: Layer, x: Tensor) -> Tensor:
        return low_rank(layer, x, *self._factors())

    def settled(self) -> Change:
        return LowRank(*self._factors())

    def _factors(self) -> tuple[Tensor, Tensor]:
        return _sign(self.left), self.gain * self.unit * _sign(self.right)

    def stored(self) -> list[Tensor]:
        # The unit is kept too: std(W) is slow, and its last bit depends on the machine.
        return [self.left >= 0, self.right >= 0, self.gain, self.unit]


class SignRKR(Adapter):
    name = "sign-rkr"
    reach = "later"
    default_rank = 3
    learning_rate = 3e-3
    has_rank = True
    own_statistics = False  # Replacing the backbone's undoes more than so few bits can mend.

    @classmethod
    def start(
        cls, backbone: Backbone, rank: int, generator: torch.Generator, base: Packed | None
    ) -> Changes:
        changes = {}
        for path, layer in backbone.layers(cls.reach).items():
            left, right = (
                LATENT_SIZE * torch.randn(shape, generator=generator)
                for shape in factor_shapes(layer, rank)
            )
            unit = layer.weight.std().cpu() / math.sqrt(rank)
            changes[path] = Signs(left, right, torch.tensor(FIRST_GAIN), unit)
        return changes

    @classmethod
    def restore(cls, backbone: Backbone, stored: Reader, base: Packed | None) -> Changes:
        changes = {}
        for path, layer in backbone.layers(cls.reach).items():
            left, right = (
                torch.where(stored.bits(shape), LATENT_SIZE, -LATENT_SIZE)
                for shape in factor_shapes(layer, stored.rank)
            )
            changes[path] = Signs(left, right, gain=stored.floats(()), unit=stored.floats(()))
        return changes


def _sign(latent: Tensor) -> Tensor:
    """±1 and never 0, which one bit could not store."""
    return straight_through(torch.where(latent >= 0, 1.0, -1.0), latent)
