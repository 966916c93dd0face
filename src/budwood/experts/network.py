"""The backbone under one stored adapter."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from budwood.adapters import ADAPTERS, Adapter
from budwood.adapters.training import entry
from budwood.backbones import Backbone
from budwood.store import TensorFile

PLAIN = "head"


@dataclass(frozen=True)
class Network:
    """It always runs the adapter as stored, so an answer is the same before and after a reload."""

    backbone: Backbone
    adapter_name: str = PLAIN
    file: TensorFile | None = None
    base: TensorFile | None = None  # Mask-RKR's

    @classmethod
    def of(cls, backbone: Backbone, adapter: Adapter, base: TensorFile | None = None) -> Self:
        if (new_base := adapter.new_base()) is not None:
            base = TensorFile.of(new_base)
        return cls(backbone, adapter.name, TensorFile.of(adapter.pack()), base)

    @property
    def key(self) -> str:
        """Equal for two networks of one model that compute the same."""
        return self.file.sha256 if self.file else PLAIN

    def unpack(self) -> Adapter:
        """A copy of the adapter, which may be trained."""
        tensors = self.file.load() if self.file else {}
        base = self.base.load() if self.base else None
        return ADAPTERS[self.adapter_name].unpack(self.backbone, tensors, base)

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
        return entry(adapter, view)(inputs).cpu()

    @torch.no_grad()
    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Features for the head, and summaries for the descriptor."""
        hidden = self.backbone.shared(pixels)
        return self.features(hidden, pixels), self.backbone.summary(hidden).cpu()
