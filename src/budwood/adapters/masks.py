"""Binary masks learned through real scores, as in Piggyback (Mallya et al., 2018)."""

import torch
from torch import Tensor, nn

from budwood.adapters.change import straight_through

THRESHOLD = 5e-3


def scores_for(mask: Tensor) -> nn.Parameter:
    """Trainable scores that give this mask: 0.01 where it is on, as published, and else 0."""
    return nn.Parameter(2 * THRESHOLD * mask)


def stagger(scores: Tensor, generator: torch.Generator) -> None:
    """Spread scores that are all on over 0.005 to 0.025, where they still are.

    Adam moves equal scores in step, so they cross the threshold together. That wrecks the
    features, and a short run ends before they recover.
    """
    scores.detach().copy_(THRESHOLD * (1 + 4 * torch.rand(scores.shape, generator=generator)))


def all_on(values: Tensor) -> Tensor:
    return torch.ones_like(values, dtype=torch.bool)


def is_on(scores: Tensor) -> Tensor:
    return scores >= THRESHOLD


def masked(values: Tensor, scores: Tensor) -> Tensor:
    return values * straight_through(is_on(scores).to(values.dtype), scores)
