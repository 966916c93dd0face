"""How much stranger an image is than the held-out ones that an expert was taught."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.config import FEWEST_FOR_UNKNOWN
from budwood.experts import policy
from budwood.experts.memory.sums import Sums
from budwood.experts.views import CONTENT, Features


@dataclass(frozen=True)
class ClassMeans:
    """In one view, with each feature's deviation within a class."""

    means: Tensor  # (classes, width), rounded to float16
    deviations: Tensor

    @classmethod
    def of(cls, sums: Sums) -> Self:
        variances = sums.scatter.diagonal() / max(1, sums.rows)
        floor = 0.1 * variances.mean() + 1e-6 * sums.means.square().mean() + 1e-12
        return cls(sums.means.half().float(), (variances + floor).sqrt())

    def distances(self, features: Tensor) -> Tensor:
        """Squared and per dimension, to each mean."""
        centre = self.means.mean(dim=0)
        x, means = (features - centre) / self.deviations, (self.means - centre) / self.deviations
        squares = x.square().sum(dim=1, keepdim=True) + means.square().sum(dim=1)
        return (squares - 2 * x @ means.T) / len(centre)

    def held_out(self, features: Tensor, targets: Tensor, own_means: Tensor) -> Tensor:
        """`distances`, where that to an image's own class is to the mean that is given for it."""
        to_own = ((features - own_means) / self.deviations).square().mean(dim=1, keepdim=True)
        return self.distances(features).scatter_(1, targets[:, None], to_own)

    def remoteness(self, features: Tensor) -> Tensor:
        """By the angle to the nearest mean, which means the same in every expert."""
        return remoteness((F.normalize(features) @ F.normalize(self.means).T).amax(dim=1))


def remoteness(cosines: Tensor) -> Tensor:
    return (1 - cosines).clamp(min=1e-4).log()


def hesitation(logits: Tensor) -> Tensor:
    return -logits.log_softmax(dim=1).amax(dim=1)


def signals(distances: Sequence[Tensor], logits: Tensor) -> Tensor:
    """Signs of a stranger, a column each: far from every class, for none, and between some."""
    nearest = [each.amin(dim=1).clamp(min=1e-3).log() for each in distances]
    return torch.stack([*nearest, -logits.amax(dim=1), hesitation(logits)], dim=1)


def knots_around(held_out: Tensor) -> Tensor:
    """Held-out images' strangeness, rising, with one more at each end."""
    ranked = held_out.sort().values
    tail = policy.TAIL * (ranked.std().clamp(min=1) if len(ranked) > 1 else 1)
    return torch.cat([ranked[:1] - tail, ranked, ranked[-1:] + tail])


def conformal_levels(strangeness: Tensor, knots: Tensor) -> Tensor:
    """Each one's rank among the knots, from 0 to 1, and 0 if there are none."""
    if not len(knots):
        return torch.zeros_like(strangeness)
    gaps = (knots[1:] - knots[:-1]).clamp(min=1e-4)
    return ((strangeness[:, None] - knots[:-1]) / gaps).clamp(0, 1).mean(dim=1)


@dataclass(frozen=True)
class UnknownDetector:
    """The level is a conformal rank, which assumes no shape for the taught images' strangeness."""

    classes: Mapping[str, ClassMeans]  # by view, in the order of `CONTENT`
    usual: Tensor  # each signal's mean on held-out images
    spread: Tensor
    knots: Tensor  # their strangeness, rising, with one more at each end; empty if too few

    @classmethod
    def fit(cls, classes: Mapping[str, ClassMeans], held_out: Tensor) -> Self:
        """`held_out` has the `signals` of images that the means and the head were made without."""
        if len(held_out) < FEWEST_FOR_UNKNOWN:
            ones = torch.ones(held_out.shape[1])
            return cls(classes, torch.zeros_like(ones), ones, torch.empty(0))
        usual, spread = held_out.mean(dim=0), held_out.std(dim=0).clamp(min=policy.LEAST_SPREAD)
        detector = cls(classes, usual, spread, torch.empty(0))
        return replace(detector, knots=knots_around(detector._strangeness(held_out)))

    def levels(self, features: Features, logits: Tensor) -> Tensor:
        """About the share of taught images that look more familiar; 0 if that is not known."""
        if not len(self.knots):
            return torch.zeros_like(logits[:, 0])
        distances = [means.distances(features[view]) for view, means in self.classes.items()]
        return conformal_levels(self._strangeness(signals(distances, logits)), self.knots)

    def narrowed(self, places: Sequence[int]) -> Self:
        classes = {v: replace(each, means=each.means[places]) for v, each in self.classes.items()}
        return replace(self, classes=classes)

    def _strangeness(self, found: Tensor) -> Tensor:
        # Far enough out, a linear head is sure of anything, which must not outweigh the distance.
        standard = ((found - self.usual) / self.spread).clamp(min=-2)
        return standard @ torch.tensor(
            [*(CONTENT[view] for view in self.classes), *policy.HEAD_SIGNALS]
        )
