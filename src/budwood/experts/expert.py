"""One expert: an adapter, a head and a density. It never changes; learning makes a new one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from torch import Tensor

from budwood.adapters.packing import Packed
from budwood.backbones import Backbone
from budwood.errors import ModelError
from budwood.experts.head import RidgeHead
from budwood.experts.holdout import Rows
from budwood.experts.network import Network
from budwood.experts.router import Density
from budwood.experts.statistics import Statistics, SufficientStatistics
from budwood.experts.sums import Sums
from budwood.experts.unknown import UnknownDetector

T = TypeVar("T")
Lazy = Callable[[], T]  # a part that may lie on disk until it is called


def in_memory(part: T) -> Lazy[T]:
    return lambda: part


@dataclass(frozen=True, eq=False, kw_only=True)
class Expert:
    """A part that is handed on to the next expert, as the same object, is not saved again."""

    name: str
    adapter: str
    tunable: bool  # whether a later update may train the adapter
    classes: dict[str, int]  # images of each, in the head's order
    backbone: Backbone
    base: Packed | None = None
    weights: Packed | None = None  # the adapter's
    head: RidgeHead
    density: Density
    detector: UnknownDetector
    # Only learning needs the rest. A task that came in a file without its sums has none of it.
    feature_sums: Lazy[Sums] | None = None
    routing_sums: Lazy[Sums] | None = None
    held_out: Lazy[Rows] | None = None
    prototypes: Lazy[dict[str, Tensor]] | None = None
    # The index of seen images: pages of labels by hash, in which a later entry corrects an earlier.
    index: Mapping[str, Lazy[dict[bytes, str]]] = field(default_factory=dict)

    @cached_property
    def network(self) -> Network:
        return Network(self.backbone, self.adapter, self.weights, self.base)

    def answer(self, features: Tensor, routing: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's probability for each class, and its unknown level."""
        outputs = self.head.outputs(features)
        levels = self.detector.levels(features, outputs, self.density.distances(routing))
        return self.head.probabilities(outputs), levels

    @property
    def can_learn(self) -> bool:
        return self.feature_sums is not None

    def require_sums(self) -> None:
        if not self.can_learn:
            raise ModelError(
                f"The task '{self.name}' was added without its sums, so it cannot learn more. "
                "Add it from a file packed with --with-sums, or make it again with --refit."
            )

    def statistics(self) -> Statistics:
        self.require_sums()
        assert self.feature_sums and self.routing_sums and self.held_out
        summed = SufficientStatistics(self.feature_sums(), self.routing_sums())
        return Statistics(tuple(self.classes), summed, self.held_out())

    def class_prototypes(self) -> dict[str, Tensor]:
        found = self.prototypes() if self.prototypes else {}
        return {name: found[name] for name in self.classes if name in found}

    def seen_images(self) -> dict[bytes, str]:
        return {digest: label for page in self.index.values() for digest, label in page().items()}
