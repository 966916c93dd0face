"""The backbone under one adapter, and the views that an expert reads from it."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from budwood.adapters import ADAPTERS, Adapter
from budwood.adapters.mixed import attach_each, can_mix
from budwood.adapters.packing import Packed
from budwood.backbones import Backbone
from budwood.experts.views import FINAL, Features, frozen_features

PLAIN = "head"


@dataclass(frozen=True, eq=False)
class Network:
    """It always runs the adapter as packed, so an answer is the same before and after a reload."""

    backbone: Backbone
    views: tuple[str, ...]
    adapter: str = PLAIN
    weights: Packed | None = None
    base: Packed | None = None  # Mask-RKR's

    def under(self, adapter: Adapter) -> Self:
        base = adapter.new_base() or self.base
        return replace(self, adapter=adapter.name, weights=adapter.pack(), base=base)

    @cached_property
    def key(self) -> str:
        """Equal for two networks of one model that compute the same final features."""
        digest = hashlib.sha256(self.adapter.encode())
        for _, tensor in sorted((self.weights or {}).items()):
            digest.update(tensor.numpy().data)
        return digest.hexdigest()

    def unpack(self) -> Adapter:
        """A copy of the adapter, which may be trained."""
        return ADAPTERS[self.adapter].unpack(self.backbone, self.weights or {}, self.base)

    @cached_property
    def attached(self) -> tuple[Adapter, Backbone]:
        return self._settled, self._settled.attach(self.backbone)

    @cached_property
    def _settled(self) -> Adapter:
        return self.unpack().settled(self.backbone)

    @cached_property
    def _kind(self) -> object:
        """Equal for networks whose images can share a pass."""
        adapter = self._settled
        return (adapter.name, adapter.rank) if can_mix(adapter, self.backbone) else self.key

    @torch.no_grad()
    def features(self, hidden: Tensor, pixels: Tensor | None = None) -> Tensor:
        """Only an adapter that reaches into the shared blocks needs the pixels."""
        adapter, view = self.attached
        inputs = hidden if adapter.reach == "later" else pixels
        assert inputs is not None
        return adapter.entry(view)(inputs).cpu()

    @torch.no_grad()
    def embed(self, pixels: Tensor) -> Features:
        """Its views, and the routing features."""
        hidden = self.backbone.shared(pixels)
        frozen = frozen_features(self.backbone, pixels, hidden, self.views)
        return {FINAL: self.features(hidden, pixels), **frozen}


@torch.no_grad()
def features_under(networks: Sequence[Network], hidden: Tensor, pixels: Tensor) -> Tensor:
    """Each image's final features under its own network, in as few passes as their kinds allow."""
    by_kind = defaultdict(list)
    for row, network in enumerate(networks):
        by_kind[network._kind].append(row)
    features = torch.empty(len(networks), networks[0].backbone.width)
    for rows in by_kind.values():
        first = networks[rows[0]]
        if all(networks[row].key == first.key for row in rows):
            features[rows] = first.features(hidden[rows], pixels[rows])
        else:
            view = attach_each([networks[row]._settled for row in rows], first.backbone)
            features[rows] = view.later(hidden[rows]).cpu()
    return features
