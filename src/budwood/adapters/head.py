"""No change at all: only the head is the task's own (the paper's Multi Head)."""

import torch

from budwood.adapters.base import Adapter, Changes
from budwood.adapters.packing import Packed, Reader
from budwood.backbones import Backbone


class Head(Adapter):
    name = "head"
    reach = "later"
    learning_rate = 3e-3
    own_statistics = False

    @classmethod
    def start(
        cls, backbone: Backbone, rank: int, generator: torch.Generator, base: Packed | None
    ) -> Changes:
        return {}

    @classmethod
    def restore(cls, backbone: Backbone, stored: Reader, base: Packed | None) -> Changes:
        return {}
