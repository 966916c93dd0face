"""RKR (Singh et al., 2021): y = (x(W + LM·RM) + b) ⊙ F, with all three factors as floats."""

import torch
from torch import Tensor, nn

from budwood.adapters.base import Adapter, Changes
from budwood.adapters.change import Change
from budwood.adapters.low_rank import factor_shapes, low_rank
from budwood.adapters.packing import Packed, Reader
from budwood.backbones import Backbone, Layer


class Factors(Change):
    def __init__(self, left: Tensor, right: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.left, self.right, self.scale = map(nn.Parameter, (left, right, scale))

    def forward(self, layer: Layer, x: Tensor) -> Tensor:
        return low_rank(layer, x, self.left, self.right, self.scale)

    def stored(self) -> list[Tensor]:
        return [self.left, self.right, self.scale]


class RKR(Adapter):
    name = "rkr"
    learning_rate = 3e-3
    statistics_boost = 3
    has_rank = True

    @classmethod
    def start(
        cls, backbone: Backbone, rank: int, generator: torch.Generator, base: Packed | None
    ) -> Changes:
        changes = {}
        for path, layer in backbone.layers(cls.reach).items():
            left, right, scale = rkr_shapes(layer, rank)
            # With RM = 0 and F = 1, training starts from the pretrained function.
            changes[path] = Factors(
                0.02 * torch.randn(left, generator=generator), torch.zeros(right), torch.ones(scale)
            )
        return changes

    @classmethod
    def restore(cls, backbone: Backbone, stored: Reader, base: Packed | None) -> Changes:
        return {
            path: Factors(*map(stored.floats, rkr_shapes(layer, stored.rank)))
            for path, layer in backbone.layers(cls.reach).items()
        }


def rkr_shapes(layer: Layer, rank: int) -> list[tuple[int, ...]]:
    """The shapes of LM, RM and F."""
    return [*factor_shapes(layer, rank), (len(layer.weight),)]
