"""How much stranger an image is than the held-out ones that an expert was taught."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

FEWEST_HELD_OUT = 5
LEAST_SPREAD = 0.02  # of a signal: one that never varies must not make every image strange


def signals(features: Tensor, means: Tensor, outputs: Tensor, distances: Tensor) -> Tensor:
    """Three signs of a stranger, a column each. No one of them is enough on every domain."""
    nearest_class = (F.normalize(features) @ F.normalize(means).T).amax(dim=1)
    from_class = (1 - nearest_class).clamp(min=1e-6).log()
    from_one_hot = (outputs.square().sum(dim=1) - 2 * outputs.amax(dim=1) + 1).clamp(min=0).sqrt()
    return torch.stack([from_class, from_one_hot, distances.log()], dim=1)


@dataclass(frozen=True)
class UnknownDetector:
    directions: Tensor  # (classes, width): the class means, of unit length, rounded to float16
    usual: Tensor  # each signal's mean on held-out images, then that of their sum
    spread: Tensor  # their deviations likewise; infinite when there was too little to measure

    @classmethod
    def fit(cls, means: Tensor, held_out: Tensor) -> Self:
        """`held_out` holds the `signals` of images that the head and density had not seen."""
        directions, images = F.normalize(means).half().float(), len(held_out)
        if images < FEWEST_HELD_OUT:
            return cls(directions, torch.zeros(4), torch.full((4,), math.inf))
        usual, spread = held_out.mean(dim=0), held_out.std(dim=0).clamp(min=LEAST_SPREAD)
        strangeness = _combined((held_out - usual) / spread)
        # A few images understate the spread of the next one; this is Student's allowance.
        allowance = math.sqrt((images + 1) / (images - 3))
        total_spread = allowance * strangeness.std(dim=0, keepdim=True).clamp(min=1)
        usual = torch.cat([usual, strangeness.mean(dim=0, keepdim=True)])
        return cls(directions, usual, torch.cat([spread, total_spread]))

    def levels(self, features: Tensor, outputs: Tensor, distances: Tensor) -> Tensor:
        """About the share of taught images that look more familiar; 0 if that is not known."""
        found = signals(features, self.directions, outputs, distances)
        strangeness = _combined((found - self.usual[:-1]) / self.spread[:-1])
        levels = torch.special.ndtr((strangeness - self.usual[-1]) / self.spread[-1])
        return levels * self.spread[-1].isfinite()


def _combined(standard: Tensor) -> Tensor:
    # A broad density finds a narrow domain ordinary, so being close to it is no evidence.
    return standard[:, 0] + standard[:, 1] + standard[:, 2].clamp(min=0)
