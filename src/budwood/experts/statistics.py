"""All that is remembered of some images under one adapter. Two lots simply add up."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from budwood.experts import holdout
from budwood.experts.head import RidgeHead
from budwood.experts.holdout import Rows
from budwood.experts.router import Density
from budwood.experts.sums import Sums

DOMAIN = ""  # the one class that all routing features are summed under


@dataclass(frozen=True)
class SufficientStatistics:
    """The sums of features by class, for the head, and of routing features, for the density."""

    features: Sums
    routing: Sums

    @classmethod
    def of(cls, rows: Rows) -> Self:
        domain = [DOMAIN] * len(rows)
        return cls(Sums.of(rows.features, rows.labels), Sums.of(rows.routing, domain))

    def __add__(self, other: Self) -> "SufficientStatistics":
        return SufficientStatistics(self.features + other.features, self.routing + other.routing)

    def head(self, classes: Sequence[str]) -> RidgeHead:
        return RidgeHead.solve(self.features.over(classes))

    def density(self) -> Density:
        return Density.fit(self.routing.means[0], self.routing.scatter, self.routing.rows)


@dataclass(frozen=True)
class Statistics:
    """Most images are only in `summed`. The `held` ones join them whenever a head is solved."""

    classes: tuple[str, ...]
    summed: SufficientStatistics
    held: Rows

    @classmethod
    def of(cls, rows: Rows, feature_changes: Tensor, routing_changes: Tensor) -> Self:
        """The changes are what augmentation did to the rows of some of these images."""
        held, rest = rows.split(holdout.kept(rows.labelled, Counter(rows.labels)))
        sums = SufficientStatistics.of(rest)
        summed = SufficientStatistics(
            sums.features.widened(feature_changes), sums.routing.widened(routing_changes)
        )
        return cls(tuple(dict.fromkeys(rows.labels)), summed, held)

    def __add__(self, other: Self) -> "Statistics":
        classes = tuple(dict.fromkeys(self.classes + other.classes))
        return Statistics(classes, self.summed + other.summed, self.held + other.held)._trimmed()

    def _trimmed(self) -> "Statistics":
        held, released = self.held.split(holdout.kept(self.held.labelled, self.counts))
        return Statistics(self.classes, self.summed + SufficientStatistics.of(released), held)

    @cached_property
    def counts(self) -> dict[str, int]:
        summed = self.summed.features.over(self.classes).counts.tolist()
        held = Counter(self.held.labels)
        return {name: int(n) + held[name] for name, n in zip(self.classes, summed, strict=True)}

    @cached_property
    def validation(self) -> "Validation":
        samples, spare = self.held.split(holdout.validated(self.held.labelled, self.counts))
        return Validation(self.classes, self.summed + SufficientStatistics.of(spare), samples)

    def whole(self) -> SufficientStatistics:
        return self.summed + SufficientStatistics.of(self.held)

    def relabelled(self, before: Rows, labels: Mapping[bytes, str]) -> "Statistics":
        """With learned images, given under their old labels, moved to these. A class may empty."""
        _, summed = before.split(set(self.held.digests))
        held = self.held + summed
        held = replace(held, labels=[labels.get(d, old) for d, old in held.labelled.items()])
        classes = tuple(dict.fromkeys([*self.classes, *labels.values()]))
        taken = SufficientStatistics.of(summed)
        rest = SufficientStatistics(
            self.summed.features - taken.features, self.summed.routing - taken.routing
        )
        return Statistics(classes, rest, held)._trimmed()

    def only(self, classes: Sequence[str]) -> "Statistics":
        """Without the other classes' sums and counts. What they added to the scatter stays."""
        wanted = set(classes)
        held, gone = self.held.split(
            {d for d, name in self.held.labelled.items() if name in wanted}
        )
        summed = self.summed + SufficientStatistics.of(gone)
        return Statistics(
            tuple(classes), replace(summed, features=summed.features.over(classes)), held
        )

    def compact(self) -> "SufficientStatistics":
        """The sums as they are stored, so that learning goes on alike with or without a reload."""
        features, routing = self.summed.features.over(self.classes), self.summed.routing
        return SufficientStatistics(features.symmetric(), routing.over([DOMAIN]).symmetric())


@dataclass(frozen=True)
class Validation:
    """Held-out images, with a head and a density made from everything else."""

    classes: tuple[str, ...]
    training: SufficientStatistics
    samples: Rows

    @cached_property
    def density(self) -> Density:
        return self.training.density()

    @cached_property
    def feature_density(self) -> Density:
        sums = self.training.features
        mean = sums.totals.sum(dim=0) / sums.counts.sum()
        between_classes = (sums.means - mean) * sums.counts.sqrt()[:, None]
        return Density.fit(mean, sums.widened(between_classes).scatter, sums.rows)

    @cached_property
    def outputs(self) -> Tensor:
        return self.training.head(self.classes).outputs(self.samples.features)

    @cached_property
    def correct(self) -> dict[bytes, bool]:
        """Whether each image was labelled right."""
        right = torch.eq(self.outputs.argmax(dim=1), self.samples.targets(self.classes))
        return dict(zip(self.samples.digests, right.tolist(), strict=True))

    @property
    def accuracy(self) -> float | None:
        if not self.samples or len(self.classes) < 2:
            return None
        return sum(self.correct.values()) / len(self.correct)

    def per_class(self) -> dict[str, float]:
        held = Counter(self.samples.labels)
        right = Counter(name for d, name in self.samples.labelled.items() if self.correct[d])
        return {name: right[name] / held[name] for name in self.classes if held[name]}

    def lead_over(self, rival: "Validation") -> float:
        """McNemar's z on the images that both hold out: above 1.64, luck is unlikely."""
        pairs = [(ours, rival.correct[d]) for d, ours in self.correct.items() if d in rival.correct]
        wins, losses = pairs.count((True, False)), pairs.count((False, True))
        return (wins - losses) / max(wins + losses, 1) ** 0.5
