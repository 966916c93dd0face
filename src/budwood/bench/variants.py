"""The rows of Takeda and Yanai's tables, where they are not `learn`'s adapters as they stand.

All keep the backbone's BatchNorm statistics. The paper stores none for a task, and F, which acts
just before BatchNorm, would be cancelled by statistics of the task's own. On small images they
also upset the pretrained features, by more than fine-tuning wins back.
"""

from typing import Self

import torch
from torch import Tensor, nn

from budwood.adapters import Adapter
from budwood.adapters.change import Change, run_with
from budwood.adapters.full import Full
from budwood.adapters.mask_rkr import Factor, MaskRKR
from budwood.adapters.masks import all_on
from budwood.adapters.piggyback import Piggyback
from budwood.adapters.rkr import RKR
from budwood.adapters.sign_rkr import SignRKR
from budwood.backbones import Backbone, Layer


class PublishedFull(Full):
    own_statistics = False

    def train(self, mode: bool = True) -> Self:
        """In training mode, its copies of BatchNorm would measure statistics after all."""
        return super().train(False)

    @property
    def parameter_count(self) -> float:
        return counted_parameters(self)


def counted_parameters(network: nn.Module) -> int:
    """The paper leaves BatchNorm out of a network's size."""
    counted = (part for part in network.modules() if not isinstance(part, nn.BatchNorm2d))
    return sum(weight.numel() for part in counted for weight in part.parameters(recurse=False))


class PublishedPiggyback(Piggyback):
    staggered = False


class PublishedRKR(RKR):
    own_statistics = False


class PublishedMaskRKR(MaskRKR):
    own_statistics = False


class LargerMaskRKR(PublishedMaskRKR):
    """The paper's K+: a base and masks that cost most nearly what RKR does at K = 2."""


class LargerSignRKR(SignRKR):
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


# Table 5: masks on the factors in the name, and the task's own floats for the rest.
class MaskedLM(PublishedMaskRKR):
    masks_rm = masks_f = False


class MaskedRM(PublishedMaskRKR):
    masks_lm = masks_f = False


class MaskedF(PublishedMaskRKR):
    masks_lm = masks_rm = False


class MaskedLMRM(PublishedMaskRKR):
    masks_f = False


class MaskedLMF(PublishedMaskRKR):
    masks_rm = False


class MaskedRMF(PublishedMaskRKR):
    masks_lm = False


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
