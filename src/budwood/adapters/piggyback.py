"""Piggyback (Mallya et al., 2018): y = x(W ⊙ m) + b, with one learned bit per weight."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from budwood.adapters.base import Adapter, Changes
from budwood.adapters.change import Change, run_with
from budwood.adapters.masks import all_on, is_on, masked, scores_for, stagger
from budwood.adapters.packing import Packed, Reader, to_bits, to_bytes
from budwood.backbones import Backbone, Layer


class LearningMask(Change):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.scores = scores_for(all_on(weight))

    def forward(self, layer: Layer, x: Tensor) -> Tensor:
        return run_with(layer, x, masked(layer.weight, self.scores), layer.bias)

    def stored(self) -> list[Tensor]:
        return [is_on(self.scores)]


class LearnedMask(Change):
    """Stays packed between calls: as scores, each task would weigh as much as the backbone."""

    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self.shape = mask.shape
        self.bytes = nn.Buffer(to_bytes(mask))

    def forward(self, layer: Layer, x: Tensor) -> Tensor:
        return run_with(layer, x, layer.weight * self._mask(), layer.bias)

    def stored(self) -> list[Tensor]:
        return [self._mask().bool()]

    def _mask(self) -> Tensor:
        return to_bits(self.bytes)[: self.shape.numel()].view(self.shape)


class Piggyback(Adapter):
    name = "piggyback"
    learning_rate = 1e-4
    own_statistics = False
    staggered: ClassVar[bool] = True  # False starts every score at 0.01, as published

    @classmethod
    def start(
        cls, backbone: Backbone, rank: int, generator: torch.Generator, base: Packed | None
    ) -> Changes:
        layers = backbone.layers(cls.reach)
        masks = {path: LearningMask(layer.weight) for path, layer in layers.items()}
        if cls.staggered:
            for mask in masks.values():
                stagger(mask.scores, generator)
        return masks

    @classmethod
    def restore(cls, backbone: Backbone, stored: Reader, base: Packed | None) -> Changes:
        layers = backbone.layers(cls.reach)
        return {
            path: LearnedMask(stored.bits(layer.weight.shape)) for path, layer in layers.items()
        }
