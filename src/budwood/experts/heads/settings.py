"""Classes that have been seen only in a setting of their own, such as at night."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from budwood.experts import policy
from budwood.experts.heads.grouping import linkage
from budwood.experts.heads.head import Head
from budwood.experts.memory.rows import Rows
from budwood.experts.views import ROUTING

MEANING = "meaning"  # the part of the final view that the sturdy head reads
MOST_CLASSES = 2000  # that are compared, each with every other


@dataclass(frozen=True)
class Settings:
    """A fragile view would tell the two sides by their settings. So between the sides the sturdy
    head is heard too, and where it disagrees the score falls. Within a side, nothing changes.
    """

    apart: Tensor  # (classes,): 1 for those of the smaller side; all 0 if there is one setting
    sturdy: Head
    trust: Tensor  # its share of the vote

    def weighed(self, logits: Tensor, meaning: Tensor) -> Tensor:
        """The probabilities."""
        return weighed(logits, self.sturdy.logits({MEANING: meaning}), self.apart, self.trust)

    def narrowed(self, places: Sequence[int]) -> Self:
        return replace(self, apart=self.apart[places], sturdy=self.sturdy.narrowed(places))


def weighed(logits: Tensor, sturdy: Tensor, apart: Tensor, trust: Tensor) -> Tensor:
    own, others = (side.amax(dim=1, keepdim=True) for side in _sides(sturdy, apart))
    heard = (policy.SETTINGS_LEAD * (own - others)).sigmoid()
    share = (1 - trust) * (logits.softmax(dim=1) * apart).sum(dim=1, keepdim=True) + trust * heard
    own, others = (side.softmax(dim=1) for side in _sides(logits, apart))
    return share * own + (1 - share) * others


def _sides(logits: Tensor, apart: Tensor) -> tuple[Tensor, Tensor]:
    return torch.where(apart > 0, logits, -1e30), torch.where(apart > 0, -1e30, logits)


def trust_in(logits: Tensor, sturdy: Tensor, targets: Tensor, apart: Tensor, groups: int) -> Tensor:
    """From both heads' held-out logits. The fragile views' share of the vote has its price."""
    is_own_side = apart == apart[targets, None]
    joint, plain = ((each.softmax(dim=1) * is_own_side).sum(dim=1) for each in (logits, sturdy))
    trusts = torch.linspace(1, 0, 21)
    losses = -torch.lerp(joint, plain, trusts[:, None]).clamp(min=1e-6).log().sum(dim=1)
    price = policy.SETTINGS_PRICE * len(targets) / max(1, groups) ** 0.5
    return trusts[(losses + price * (1 - trusts)).argmin()]


def set_apart(rows: Rows, classes: Sequence[str]) -> Tensor:
    """The early features show light, grain and background. The classes fall into two sides if, in
    those, the sides lie further apart than a class's images do, and well beyond any gap in a side.
    """
    apart, targets = torch.zeros(len(classes)), rows.targets(classes)
    counts = targets.bincount(minlength=len(classes))
    can_tell = 2 < len(classes) <= MOST_CLASSES and counts.min() > 0 and counts.max() > 1
    if not can_tell or ROUTING not in rows.features:
        return apart
    features = rows.features[ROUTING].values()
    means = torch.zeros(len(classes), features.shape[1]).index_add_(0, targets, features)
    means /= counts[:, None]
    variances = (features - means[targets]).square().mean(dim=0)
    scale = (variances + 0.1 * variances.mean() + 1e-12).sqrt()
    radius = (variances / scale.square()).sum().sqrt()
    points = (means - means.mean(dim=0)) / scale
    *_, sides, whole = linkage(torch.cdist(points, points), torch.inf, len(classes))
    if whole.widest <= max(float(radius), policy.SETTINGS_GAP * sides.widest):
        return apart
    side = sides.owners == 1
    return (side if 2 * side.sum() <= len(side) else ~side).float()
