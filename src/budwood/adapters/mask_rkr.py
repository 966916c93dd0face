"""Mask-RKR (Takeda and Yanai): RKR whose factors are binary masks over one shared set.

A model's first such task trains plain RKR factors, which become that set: the base.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from budwood.adapters import packing
from budwood.adapters.base import Adapter, Changes
from budwood.adapters.change import Change
from budwood.adapters.low_rank import low_rank
from budwood.adapters.masks import all_on, is_on, masked, scores_for
from budwood.adapters.packing import Packed, Reader
from budwood.adapters.rkr import RKR, Factors, rkr_shapes
from budwood.backbones import Backbone, Layer
from budwood.errors import ModelError


class Factor(nn.Module):
    """One of LM, RM and F: given bits, a mask over the base; given floats, those floats."""

    def __init__(self, base: Tensor, own: Tensor) -> None:
        super().__init__()
        self.base = nn.Buffer(base) if own.dtype == torch.bool else None
        self.own = nn.Parameter(own) if self.base is None else scores_for(own)

    def forward(self) -> Tensor:
        return self.own if self.base is None else masked(self.base, self.own)

    def stored(self) -> Tensor:
        return self.own if self.base is None else is_on(self.own)


class MaskedFactors(Change):
    def __init__(self, base: list[Tensor], own: list[Tensor]) -> None:
        super().__init__()
        self.left, self.right, self.scale = map(Factor, base, own)

    def forward(self, layer: Layer, x: Tensor) -> Tensor:
        return low_rank(layer, x, self.left(), self.right(), self.scale())

    def stored(self) -> list[Tensor]:
        return [self.left.stored(), self.right.stored(), self.scale.stored()]


class MaskRKR(Adapter):
    name = "mask-rkr"
    learning_rate = 1e-4
    has_rank = True
    # The paper's ablations override these. An unmasked factor is the task's own, as floats.
    masks_lm: ClassVar[bool] = True
    masks_rm: ClassVar[bool] = True
    masks_f: ClassVar[bool] = True
    masked_change: ClassVar[type[Change]] = MaskedFactors

    @classmethod
    def start(
        cls, backbone: Backbone, rank: int, generator: torch.Generator, base: Packed | None
    ) -> Changes:
        if base is None:
            return RKR.start(backbone, rank, generator, None)
        return {
            path: cls.masked_change(factors, cls._same_as(factors))
            for path, factors in cls._read_base(backbone, base).items()
        }

    @classmethod
    def restore(cls, backbone: Backbone, stored: Reader, base: Packed | None) -> Changes:
        if base is None:
            raise ModelError(
                "A mask-rkr adapter needs its model's base factors, which are missing."
            )
        if stored.rank != _reader(base).rank:
            raise ModelError("This mask-rkr adapter was made for a base of another rank.")

        def read(like: Tensor) -> Tensor:
            return (stored.bits if like.dtype == torch.bool else stored.floats)(like.shape)

        return {
            path: cls.masked_change(factors, [read(own) for own in cls._same_as(factors)])
            for path, factors in cls._read_base(backbone, base).items()
        }

    def parameter_groups(self) -> list[dict[str, object]]:
        """Scores move at Piggyback's rate, and floats at RKR's."""
        factors = [part for part in self.modules() if isinstance(part, Factor)]
        scores = {factor.own for factor in factors if factor.base is not None}
        rate = RKR.rate_for(with_statistics=bool(self.statistics))
        return [
            {"params": [p for p in self.parameters() if p in scores], "lr": self.learning_rate},
            {"params": [p for p in self.parameters() if p not in scores], "lr": rate},
        ]

    def new_base(self) -> dict[str, Tensor] | None:
        return packing.pack(super()._stored(), self.rank) if self._trains_base() else None

    def _stored(self) -> list[Tensor]:
        if not self._trains_base():
            return super()._stored()
        return [own for change in self.changes.values() for own in self._same_as(change.stored())]

    def _trains_base(self) -> bool:
        return any(isinstance(change, Factors) for change in self.changes.values())

    def _choose_rank(self, rank: int | None, base: Packed | None) -> int:
        return super()._choose_rank(rank, base) if base is None else _reader(base).rank

    @classmethod
    def _masks(cls) -> tuple[bool, bool, bool]:
        return cls.masks_lm, cls.masks_rm, cls.masks_f

    @classmethod
    def _same_as(cls, factors: list[Tensor]) -> list[Tensor]:
        """The masks, or floats, of a task that is just its base."""
        return [
            all_on(factor) if masks else factor.clone()
            for masks, factor in zip(cls._masks(), factors, strict=True)
        ]

    @classmethod
    def _read_base(cls, backbone: Backbone, base: Packed) -> dict[str, list[Tensor]]:
        stored = _reader(base)
        factors = {
            path: [stored.floats(shape) for shape in rkr_shapes(layer, stored.rank)]
            for path, layer in backbone.layers(cls.reach).items()
        }
        stored.finish()
        return factors


def _reader(base: Packed) -> Reader:
    return Reader(base, "mask-rkr base")
