"""One expert: an adapter, a head and a density. It never changes; learning makes a new one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import NamedTuple, TypeVar

from torch import Tensor

from budwood.adapters.packing import Packed
from budwood.backbones import Backbone
from budwood.errors import ModelError
from budwood.experts import policy
from budwood.experts.heads.head import Head
from budwood.experts.heads.settings import Settings
from budwood.experts.heads.unknown import UnknownDetector, hesitation
from budwood.experts.inspection.inspector import Examples, Inspector
from budwood.experts.memory.marks import Marks
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.statistics import Statistics
from budwood.experts.memory.sums import Sums
from budwood.experts.network import Network
from budwood.experts.routing.density import Density
from budwood.experts.views import FINAL, Features

T = TypeVar("T")
Lazy = Callable[[], T]  # a part that may lie on disk until it is called


def in_memory(part: T) -> Lazy[T]:
    return lambda: part


class Verdict(NamedTuple):
    """An expert's, on a batch of images."""

    probabilities: Tensor
    unknown_level: Tensor
    doubt: Tensor  # that they are its own, in the units of the router's costs


@dataclass(frozen=True, eq=False, kw_only=True)
class Expert:
    """A part that is handed on to the next expert, as the same object, is not saved again."""

    name: str
    adapter: str
    tunable: bool  # whether a later update may train the adapter
    classes: dict[str, int]  # images of each, in the head's order
    views: Sequence[str]
    companion: str | None  # its fingerprint, if a view needs it
    validated: int  # held-out images
    accuracies: Sequence[float | None]  # held out, of each class; empty in an earlier format's
    tried: int  # how many images it had when an adapter was last trained for it
    backbone: Backbone
    base: Packed | None = None
    weights: Packed | None = None  # the adapter's
    head: Head
    settings: Settings | None = None  # None until its first lesson in format 3
    density: Density
    detector: UnknownDetector
    normal: str | None = None  # the class of good parts
    inspector: Inspector | None = None  # with a normal class
    marks: Lazy[Marks] | None = None  # to know taught images by, even without the sums
    # Only learning needs the rest. A task that came in a file without its sums has none of it.
    rows: Mapping[str, Lazy[Rows]] = field(default_factory=dict)  # by page
    folded: Lazy[Mapping[str, Sums]] | None = None
    # The index of seen images: pages of labels by hash, in which a later entry corrects an earlier.
    index: Mapping[str, Lazy[dict[bytes, str]]] = field(default_factory=dict)
    pictures: Mapping[str, Lazy[Tensor]] = field(default_factory=dict)  # JPEG, by hash in hex
    examples: Lazy[Examples] | None = None  # the inspector's

    @cached_property
    def network(self) -> Network:
        return Network(self.backbone, tuple(self.views), self.adapter, self.weights, self.base)

    def logits(self, features: Features) -> Tensor:
        return self.head.logits(features)

    def answer(self, features: Features) -> Verdict:
        logits = self.logits(features)
        remoteness = self.detector.classes[FINAL].remoteness(features[FINAL])
        doubt = remoteness + policy.HESITATION * hesitation(logits)
        meaning = features[FINAL][:, self.backbone.meaning]
        scores = self.settings.weighed(logits, meaning) if self.settings else logits.softmax(dim=1)
        return Verdict(scores, self.detector.levels(features, logits), doubt)

    @property
    def set_apart(self) -> list[str]:
        """The classes that it has seen only in a setting of their own."""
        return list(compress(self.classes, self.settings.apart.tolist() if self.settings else []))

    @property
    def can_learn(self) -> bool:
        return bool(self.index)

    def require_sums(self) -> None:
        if not self.can_learn:
            raise ModelError(
                f"The task '{self.name}' was added without its sums, so it cannot learn more. "
                "Add it from a file packed with --with-sums, or make it again with --refit."
            )

    def statistics(self) -> Statistics:
        self.require_sums()
        pages = sorted(self.rows, key=lambda number: (len(number), number))
        rows = Rows.joined([self.rows[number]() for number in pages])
        return Statistics(dict(self.classes), rows, self.folded() if self.folded else {})

    def labelled_counts(self) -> Counter[str]:
        return Counter(self.seen_images().values() if self.can_learn else self.classes)

    def guessed_images(self) -> dict[bytes, str]:
        """Those that `adapt` took. They have rows, but no place among the seen images."""
        seen = self.seen_images()
        rows = (each for page in self.rows.values() for each in page().labelled.items())
        return {digest: label for digest, label in rows if digest not in seen}

    def seen_images(self) -> dict[bytes, str]:
        return {digest: label for page in self.index.values() for digest, label in page().items()}
