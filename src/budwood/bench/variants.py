"""The rows of Takeda and Yanai's tables, where they are not `learn`'s adapters as they stand.

All keep the backbone's BatchNorm statistics. The paper stores none for a task, and F, which acts
just before BatchNorm, would be cancelled by statistics of the task's own.
"""

import torch
from torch import Tensor

from budwood.adapters import Adapter
from budwood.adapters.change import Change, run_with
from budwood.adapters.mask_rkr import Factor, MaskRKR
from budwood.adapters.masks import all_on
from budwood.adapters.piggyback import Piggyback
from budwood.adapters.rkr import RKR
from budwood.adapters.sign_rkr import SignRKR
from budwood.backbones import Backbone, Layer


class PublishedPiggyback(Piggyback):
    staggered = False


class PublishedRKR(RKR):
    own_statistics = False


class PublishedMaskRKR(MaskRKR):
    own_statistics = False


class ComparableSignRKR(SignRKR):
    own_statistics = False


class LargerMaskRKR(PublishedMaskRKR):
    """The paper's K+: a base and masks that cost most nearly what RKR does at K = 2."""


class LargerSignRKR(ComparableSignRKR):
    """The highest rank that fits in a twentieth of Piggyback's bits."""


def matched_rank(kind: type[Adapter], backbone: Backbone, tasks: int) -> int | None:
    """For the rows whose rank follows from a budget."""

    def size(adapter: type[Adapter], rank: int | None = None) -> float:
        return adapter(backbone, rank=rank, generator=torch.Generator()).parameter_count

    def affordable(adapter: type[Adapter], budget: float) -> float:
        one, two = size(adapter, 1), size(adapter, 2)
        return 1 + (budget - one) / (two - one)

    if issubclass(kind, LargerMaskRKR):
        return round(affordable(RKR, tasks * size(RKR, 2) / (1 + (tasks - 1) / 32)))
    if issubclass(kind, LargerSignRKR):
        return max(1, int(affordable(kind, size(Piggyback) / 20)))
    return None


def masking(*factors: str) -> type[MaskRKR]:
    """Table 5: masks on these of "lm", "rm" and "f", and the task's own floats for the rest."""
    flags = {f"masks_{factor}": factor in factors for factor in ("lm", "rm", "f")}
    return type("PartlyMaskedRKR", (PublishedMaskRKR,), flags)


class MaskedProduct(Change):
    def __init__(self, base: list[Tensor], own: list[Tensor]) -> None:
        super().__init__()
        left, right, scale = base
        self.product, self.scale = Factor(left @ right, own[0]), Factor(scale, own[1])

    def forward(self, layer: Layer, x: Tensor) -> Tensor:
        outputs, inputs, height, width = (*layer.weight.shape, 1, 1)[:4]
        term = self.product().view(height, inputs, width, outputs).permute(3, 1, 0, 2)
        scale = self.scale()
        weight = (layer.weight.reshape(term.shape) + term) * scale[:, None, None, None]
        bias = None if layer.bias is None else layer.bias * scale
        return run_with(layer, x, weight.reshape(layer.weight.shape), bias)

    def stored(self) -> list[Tensor]:
        return [self.product.stored(), self.scale.stored()]


class ProductMaskRKR(PublishedMaskRKR):
    """Table 6's "R w/ PB": W + (LM₀·RM₀) ⊙ m, with a bit for every weight. F is masked too."""

    masked_change = MaskedProduct

    @classmethod
    def _same_as(cls, factors: list[Tensor]) -> list[Tensor]:
        left, right, scale = factors
        return [all_on(left @ right), all_on(scale)]
