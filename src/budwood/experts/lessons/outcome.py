"""What some learning did."""

from collections import Counter
from dataclasses import dataclass, field

from budwood.experts.expert import Expert
from budwood.experts.heads.validation import Validation
from budwood.results import Decision


@dataclass
class Outcome:
    images: int = 0
    already_learned: int = 0
    relabelled: int = 0
    decisions: list[Decision] = field(default_factory=list)
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)  # held out, by expert
    notes: dict[str, str] = field(default_factory=dict)  # the last word on each expert, if any
    # Images that look like another class than their own: both names, by hash.
    lookalikes: dict[bytes, tuple[str, str]] = field(default_factory=dict)

    def record(
        self, expert: Expert, counts: Counter[str], grew: bool, reason: str, held: Validation
    ) -> None:
        taken = counts.total(), list(counts), expert.adapter
        figures = held.accuracy, len(held.digests), held.interval
        self.decisions.append(Decision(expert.name, grew, *taken, reason, *figures))
        self.per_class[expert.name] = held.per_class

    def include(self, later: "Outcome") -> None:
        self.images += later.images
        self.already_learned += later.already_learned
        self.relabelled += later.relabelled
        self.decisions += later.decisions
        self.per_class |= later.per_class
        self.notes |= later.notes
        self.lookalikes |= later.lookalikes
