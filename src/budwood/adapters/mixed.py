"""One pass for a batch in which each image has its own low-rank adapter."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from budwood.adapters.base import Adapter
from budwood.adapters.low_rank import LowRank
from budwood.backbones import Backbone


def can_mix(adapter: Adapter, backbone: Backbone) -> bool:
    """Whether this settled adapter can share a pass with others of its name and rank."""
    is_light = adapter.reach == "later" and not adapter.statistics
    return is_light and all(
        isinstance(change, LowRank) and isinstance(backbone.get_submodule(path), nn.Linear)
        for path, change in adapter.changes.items()
    )


def attach_each(adapters: Sequence[Adapter], backbone: Backbone) -> Backbone:
    """A view of the backbone that takes one image for each of the adapters, in their order."""
    return backbone.view(
        {
            path: _Mixed(backbone.get_submodule(path), [a.changes[path].stored() for a in adapters])
            for path in adapters[0].changes
        }
    )


class _Mixed(nn.Module):
    def __init__(self, layer: nn.Module, factors: Sequence[Sequence[Tensor]]) -> None:
        super().__init__()
        self.layer = layer
        # With its long side contiguous, so thin a factor is multiplied four times as fast.
        self.lefts = torch.stack([left.T for left, _ in factors]).mT
        self.rights = torch.stack([right for _, right in factors])

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(len(self.lefts), -1, x.shape[-1])  # an image's tokens lie together
        y = self.layer(rows)
        return y.baddbmm_(rows @ self.lefts, self.rights.to(y.dtype)).view(*x.shape[:-1], -1)
