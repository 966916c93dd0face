"""Binary masks learned through real scores, as in Piggyback (Mallya et al., 2018)."""

import torch
from torch import Tensor, nn

from budwood.adapters.change import straight_through

THRESHOLD = 5e-3


def scores_for(mask: Tensor) -> nn.Parameter:
    """Trainable scores that give this mask: 0.01 where it is on, as published, and else 0."""
    return nn.Parameter(2 * THRESHOLD * mask)


def all_on(values: Tensor) -> Tensor:
    return torch.ones_like(values, dtype=torch.bool)


def is_on(scores: Tensor) -> Tensor:
    return scores >= THRESHOLD


def masked(values: Tensor, scores: Tensor) -> Tensor:
    return values * straight_through(is_on(scores).to(values.dtype), scores)
