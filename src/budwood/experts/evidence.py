"""All that is remembered of some images under one adapter. Two lots of evidence simply add up."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from budwood.experts import holdout
from budwood.experts.holdout import Rows
from budwood.heads import RidgeHead, Sums
from budwood.routing import Descriptor

DOMAIN = ""  # the one class that all summaries are summed under


@dataclass(frozen=True)
class Pooled:
    """The sums of features by class, for the head, and of summaries, for the descriptor."""

    features: Sums
    summaries: Sums

    @classmethod
    def of(cls, rows: Rows) -> Self:
        domain = [DOMAIN] * len(rows)
        return cls(Sums.of(rows.features, rows.labels), Sums.of(rows.summaries, domain))

    def __add__(self, other: Self) -> "Pooled":
        return Pooled(self.features + other.features, self.summaries + other.summaries)

    def head(self, classes: Sequence[str]) -> RidgeHead:
        return RidgeHead.solve(self.features.over(classes))

    def descriptor(self) -> Descriptor:
        return Descriptor.fit(self.summaries.means[0], self.summaries.scatter, self.summaries.rows)


@dataclass(frozen=True)
class Evidence:
    """Most images are only in `pooled`. The `held` ones join them whenever a head is solved."""

    classes: tuple[str, ...]
    pooled: Pooled
    held: Rows

    @classmethod
    def of(cls, rows: Rows, feature_changes: Tensor, summary_changes: Tensor) -> Self:
        """The changes are what another camera did to the rows of some of these images."""
        held, rest = rows.split(holdout.kept(rows.labelled, Counter(rows.labels)))
        sums = Pooled.of(rest)
        pooled = Pooled(
            sums.features.widened(feature_changes), sums.summaries.widened(summary_changes)
        )
        return cls(tuple(dict.fromkeys(rows.labels)), pooled, held)

    def __add__(self, other: Self) -> "Evidence":
        classes = tuple(dict.fromkeys(self.classes + other.classes))
        return Evidence(classes, self.pooled + other.pooled, self.held + other.held)._trimmed()

    def _trimmed(self) -> "Evidence":
        held, released = self.held.split(holdout.kept(self.held.labelled, self.counts))
        return Evidence(self.classes, self.pooled + Pooled.of(released), held)

    @cached_property
    def counts(self) -> dict[str, int]:
        pooled = self.pooled.features.over(self.classes).counts.tolist()
        held = Counter(self.held.labels)
        return {name: int(n) + held[name] for name, n in zip(self.classes, pooled, strict=True)}

    @cached_property
    def exam(self) -> "Exam":
        questions, spare = self.held.split(holdout.measured(self.held.labelled, self.counts))
        return Exam(self.classes, self.pooled + Pooled.of(spare), questions)

    def whole(self) -> Pooled:
        return self.pooled + Pooled.of(self.held)

    def relabelled(self, before: Rows, labels: Mapping[bytes, str]) -> "Evidence":
        """With learned images, given under their old labels, moved to these. A class may empty."""
        _, pooled = before.split(set(self.held.digests))
        held = self.held + pooled
        held = replace(held, labels=[labels.get(d, old) for d, old in held.labelled.items()])
        classes = tuple(dict.fromkeys([*self.classes, *labels.values()]))
        taken = Pooled.of(pooled)
        rest = Pooled(
            self.pooled.features - taken.features, self.pooled.summaries - taken.summaries
        )
        return Evidence(classes, rest, held)._trimmed()

    def only(self, classes: Sequence[str]) -> "Evidence":
        """Without the other classes' sums and counts. What they added to the scatter stays."""
        wanted = set(classes)
        held, gone = self.held.split(
            {d for d, name in self.held.labelled.items() if name in wanted}
        )
        pooled = self.pooled + Pooled.of(gone)
        return Evidence(
            tuple(classes), replace(pooled, features=pooled.features.over(classes)), held
        )

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        return {
            "features": self.pooled.features.over(self.classes).tensors(),
            "summaries": self.pooled.summaries.over([DOMAIN]).tensors(),
            "held": self.held.tensors(self.classes),
        }

    @classmethod
    def from_tensors(
        cls, tensors: Mapping[str, Mapping[str, Tensor]], classes: Sequence[str]
    ) -> Self:
        pooled = Pooled(
            Sums.from_tensors(tensors["features"], classes),
            Sums.from_tensors(tensors["summaries"], [DOMAIN]),
        )
        return cls(tuple(classes), pooled, Rows.from_tensors(tensors["held"], classes))


@dataclass(frozen=True)
class Exam:
    """Held-out images, with a head and a descriptor made from everything else."""

    classes: tuple[str, ...]
    studied: Pooled
    questions: Rows

    @cached_property
    def descriptor(self) -> Descriptor:
        return self.studied.descriptor()

    @cached_property
    def feature_descriptor(self) -> Descriptor:
        sums = self.studied.features
        mean = sums.totals.sum(dim=0) / sums.counts.sum()
        between_classes = (sums.means - mean) * sums.counts.sqrt()[:, None]
        return Descriptor.fit(mean, sums.widened(between_classes).scatter, sums.rows)

    @cached_property
    def outputs(self) -> Tensor:
        return self.studied.head(self.classes).outputs(self.questions.features)

    @cached_property
    def marks(self) -> dict[bytes, bool]:
        """Whether each image was labelled right."""
        right = torch.eq(self.outputs.argmax(dim=1), self.questions.targets(self.classes))
        return dict(zip(self.questions.digests, right.tolist(), strict=True))

    @property
    def accuracy(self) -> float | None:
        if not self.questions or len(self.classes) < 2:
            return None
        return sum(self.marks.values()) / len(self.marks)

    def per_class(self) -> dict[str, float]:
        asked = Counter(self.questions.labels)
        right = Counter(name for d, name in self.questions.labelled.items() if self.marks[d])
        return {name: right[name] / asked[name] for name in self.classes if asked[name]}

    def lead_over(self, rival: "Exam") -> float:
        """McNemar's z on the images that both were asked: above 1.64, luck is unlikely."""
        pairs = [(mark, rival.marks[d]) for d, mark in self.marks.items() if d in rival.marks]
        wins, losses = pairs.count((True, False)), pairs.count((False, True))
        return (wins - losses) / max(wins + losses, 1) ** 0.5
