"""The backbone under one adapter."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from budwood.adapters import ADAPTERS, Adapter
from budwood.adapters.packing import Packed
from budwood.backbones import Backbone

PLAIN = "head"


@dataclass(frozen=True, eq=False)
class Network:
    """It always runs the adapter as packed, so an answer is the same before and after a reload."""

    backbone: Backbone
    adapter: str = PLAIN
    weights: Packed | None = None
    base: Packed | None = None  # Mask-RKR's

    @classmethod
    def of(cls, backbone: Backbone, adapter: Adapter, base: Packed | None = None) -> Self:
        return cls(backbone, adapter.name, adapter.pack(), adapter.new_base() or base)

    @cached_property
    def key(self) -> str:
        """Equal for two networks of one model that compute the same."""
        digest = hashlib.sha256(self.adapter.encode())
        for _, tensor in sorted((self.weights or {}).items()):
            digest.update(tensor.numpy().data)
        return digest.hexdigest()

    def unpack(self) -> Adapter:
        """A copy of the adapter, which may be trained."""
        return ADAPTERS[self.adapter].unpack(self.backbone, self.weights or {}, self.base)

    @cached_property
    def _attached(self) -> tuple[Adapter, Backbone]:
        adapter = self.unpack()
        return adapter, adapter.attach(self.backbone)

    @torch.no_grad()
    def features(self, hidden: Tensor, pixels: Tensor | None = None) -> Tensor:
        """Only an adapter that reaches into the shared blocks needs the pixels."""
        adapter, view = self._attached
        inputs = hidden if adapter.reach == "later" else pixels
        assert inputs is not None
        return adapter.entry(view)(inputs).cpu()

    @torch.no_grad()
    def embed(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Features for the head, and routing features for the density."""
        hidden = self.backbone.shared(pixels)
        return self.features(hidden, pixels), self.backbone.summary(hidden).cpu()
