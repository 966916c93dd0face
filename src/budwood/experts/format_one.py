"""An expert as format 1 stores it: one view under a ridge head. Its next lesson upgrades it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts.expert import Expert, Lazy, Verdict
from budwood.experts.memory.rows import Rows, Status
from budwood.experts.memory.statistics import Statistics
from budwood.experts.memory.sums import Sums
from budwood.experts.views import FINAL, ROUTING, Features


@dataclass(frozen=True)
class RidgeHead:
    weights: Tensor  # (width, classes); float16 values, to be multiplied by `unit`
    unit: float
    bias: Tensor
    inverse_temperature: float

    def narrowed(self, places: Sequence[int]) -> Self:
        return replace(self, weights=self.weights[:, places], bias=self.bias[places])


@dataclass(frozen=True)
class NormalDetector:
    """Three signs of a stranger, and a normal curve fitted to their sum on held-out images."""

    directions: Tensor  # (classes, width): the class means, of unit length
    usual: Tensor  # each sign's mean, then that of their sum
    spread: Tensor  # their deviations likewise; infinite when there was too little to measure

    def levels(self, features: Tensor, outputs: Tensor, distances: Tensor) -> Tensor:
        nearest = (F.normalize(features) @ F.normalize(self.directions).T).amax(dim=1)
        from_class = (1 - nearest).clamp(min=1e-6).log()
        from_one_hot = outputs.square().sum(dim=1) - 2 * outputs.amax(dim=1) + 1
        signs = torch.stack([from_class, from_one_hot.clamp(min=0).sqrt(), distances.log()], dim=1)
        standard = (signs - self.usual[:-1]) / self.spread[:-1]
        strangeness = standard[:, 0] + standard[:, 1] + standard[:, 2].clamp(min=0)
        levels = torch.special.ndtr((strangeness - self.usual[-1]) / self.spread[-1])
        return levels * self.spread[-1].isfinite()

    def narrowed(self, places: Sequence[int]) -> Self:
        return replace(self, directions=self.directions[places])


class HeldImages(NamedTuple):
    digests: list[bytes]
    labels: list[str]
    features: Features


@dataclass(frozen=True, eq=False, kw_only=True)
class FormatOneExpert(Expert):
    head: RidgeHead  # type: ignore[assignment]
    detector: NormalDetector  # type: ignore[assignment]
    feature_sums: Lazy[Sums] | None = None
    routing_sums: Lazy[Sums] | None = None
    held: Lazy[HeldImages] | None = None
    prototypes: Lazy[object] | None = None  # Nothing reads them.

    def logits(self, features: Features) -> Tensor:
        head = self.head
        return head.inverse_temperature * (head.bias + features[FINAL] @ head.weights * head.unit)

    def answer(self, features: Features) -> Verdict:
        head, final = self.head, features[FINAL]
        outputs = torch.addmm(head.bias, final, head.weights, alpha=head.unit)
        levels = self.detector.levels(final, outputs, self.density.distances(features[ROUTING]))
        probabilities = (head.inverse_temperature * outputs).softmax(dim=1)
        return Verdict(probabilities, levels, torch.zeros_like(levels))

    def statistics(self) -> Statistics:
        self.require_sums()
        assert self.feature_sums and self.routing_sums and self.held
        digests, names, features = self.held()
        labels = dict(zip(digests, names, strict=True))
        # What augmentation changed is in the sums already.
        rows = Rows.of(labels, features, {v: torch.zeros_like(x) for v, x in features.items()})
        if self.weights:  # It was trained without the lowest fifth of each class's hashes.
            spared = {name: max(1, count // 5) for name, count in self.classes.items()}
            trained = {d for d, rank in rows.ranks().items() if rank >= spared[labels[d]]}
            rows = rows.marked(Status.TRAINED, trained)
        folded = {FINAL: self.feature_sums(), ROUTING: self.routing_sums()}
        return Statistics(dict(self.classes), rows, folded)
