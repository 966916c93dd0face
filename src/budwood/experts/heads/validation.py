"""What held-out images say of a head, and the one paired test that decisions are made by."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts import policy


@dataclass(frozen=True, eq=False)
class Validation:
    """Images, each judged by a head that was solved without it and its near-duplicates."""

    classes: Sequence[str]
    digests: Sequence[bytes]
    groups: Sequence[Sequence[bytes]]  # with the near-duplicates that could not be judged
    targets: Tensor
    probabilities: Tensor

    @cached_property
    def per_class(self) -> dict[str, float]:
        correct = defaultdict(list)
        predicted = self.probabilities.argmax(dim=1).tolist()
        for target, best in sorted(zip(self.targets.tolist(), predicted, strict=True)):
            correct[self.classes[target]].append(target == best)
        return {name: fmean(each) for name, each in correct.items() if len(self.classes) > 1}

    @property
    def accuracy(self) -> float | None:
        """Every class counts the same."""
        return fmean(self.per_class.values()) if self.per_class else None

    @property
    def interval(self) -> list[float] | None:
        """Wilson's, at 95%. Near-duplicates count as one image."""
        if (accuracy := self.accuracy) is None:
            return None
        pull = 1.96**2 / len(self.groups)
        half = math.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4)
        ends = ((accuracy + pull / 2 + side) / (1 + pull) for side in (-half, half))
        return [min(1.0, max(0.0, end)) for end in ends]

    @cached_property
    def losses(self) -> dict[bytes, float]:
        """Brier scores, which tell more than accuracy does, but which no one image can sway."""
        errors = self.probabilities - F.one_hot(self.targets, len(self.classes))
        return dict(zip(self.digests, errors.square().sum(dim=1).tolist(), strict=True))

    def gains_over(self, rival: "Validation") -> dict[str, list[float]]:
        """How much lower each group's loss is, by class, on the images that both have judged."""
        labels = dict(zip(self.digests, self.targets.tolist(), strict=True))
        gains = defaultdict(list)
        for group in self.groups:
            if both := [d for d in group if d in self.losses and d in rival.losses]:
                gain = fmean(rival.losses[digest] - self.losses[digest] for digest in both)
                gains[self.classes[labels[both[0]]]].append(gain)
        return gains

    def on(self, digests: Sequence[bytes]) -> "Validation":
        wanted = set(digests)
        places = [place for place, digest in enumerate(self.digests) if digest in wanted]
        groups = [group for group in self.groups if wanted.intersection(group)]
        own = [self.digests[place] for place in places]
        return Validation(
            self.classes, own, groups, self.targets[places], self.probabilities[places]
        )


def is_gain(differences: Mapping[str, Sequence[float]]) -> bool:
    """The paired test: is the mean difference above zero, by more than luck? Strata weigh alike."""
    values = torch.tensor([value for stratum in differences.values() for value in stratum])
    if len(values) < 2:
        return False
    shares = [1 / len(differences) / len(each) for each in differences.values() for _ in each]
    weights = torch.tensor(shares)
    mean = weights @ values
    error = (weights * (values - mean)).norm() * math.sqrt(len(values) / (len(values) - 1))
    return bool(mean > policy.SIGNIFICANT * error)
