"""What prediction and learning hand back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from budwood.results import Decision

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor


class Answer(NamedTuple):
    expert: str
    classes: Sequence[str]
    probabilities: "Tensor | NDArray[Any]"
    unknown_level: float  # about the share of taught images that look more familiar
    anomaly: float | None = None  # None unless the expert has a normal class
    patches: "Tensor | None" = None  # each one's own anomaly
    features: "dict[str, Tensor]" = {}  # the image's, as a batch of one, by view


@dataclass
class Outcome:
    """What some learning did."""

    images: int = 0
    already_learned: int = 0
    relabelled: int = 0
    decisions: list[Decision] = field(default_factory=list)
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)  # held out, by expert
    notes: dict[str, str] = field(default_factory=dict)  # the last word on each expert, if any

    def include(self, later: "Outcome") -> None:
        self.images += later.images
        self.already_learned += later.already_learned
        self.relabelled += later.relabelled
        self.decisions += later.decisions
        self.per_class |= later.per_class
        self.notes |= later.notes
