"""A fine-tuned copy of every weight (the paper's Single)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from budwood.adapters.base import Adapter, Changes
from budwood.adapters.change import Change
from budwood.adapters.packing import Packed, Reader
from budwood.backbones import Backbone
from budwood.backbones.base import with_children


class Copy(Change):
    """A trainable twin that takes a frozen module's place. Its children have twins of their own."""

    def __init__(self, frozen: nn.Module, value_for: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.twin = twin = with_children(frozen, {})
        twin._parameters, twin._buffers = dict(twin._parameters), dict(twin._buffers)
        for name, weight in frozen.named_parameters(recurse=False):
            setattr(twin, name, nn.Parameter(torch.empty_like(weight).copy_(value_for(weight))))
        for name, buffer in frozen.named_buffers(recurse=False):
            twin._buffers[name] = buffer.clone()

    def applied_to(self, frozen: nn.Module) -> nn.Module:
        return with_children(self.twin, frozen._modules) if frozen._modules else self.twin

    def stored(self) -> list[Tensor]:
        return list(self.twin.parameters())


class Full(Adapter):
    name = "full"
    learning_rate = 5e-5
    statistics_boost = 20

    @classmethod
    def start(
        cls, backbone: Backbone, rank: int, generator: torch.Generator, base: Packed | None
    ) -> Changes:
        return _copies(backbone, Tensor.detach)

    @classmethod
    def restore(cls, backbone: Backbone, stored: Reader, base: Packed | None) -> Changes:
        return _copies(backbone, lambda weight: stored.floats(weight.shape))

    @property
    def parameter_count(self) -> float:
        """The paper leaves BatchNorm's scale and shift out of a backbone's size."""
        return sum(
            weight.numel()
            for path, change in self.changes.items()
            if path not in self.statistics
            for weight in change.stored()
        )


def _copies(backbone: Backbone, value_for: Callable[[Tensor], Tensor]) -> Changes:
    return {
        path: Copy(module, value_for)
        for path, module in backbone.named_modules()
        if list(module.parameters(recurse=False))
    }
