"""What the verbs return. The command line's JSON is these records, field for field."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

Measure = Literal["score", "anomaly"]


@dataclass(frozen=True)
class Decision:
    """Where a group of images went, and why."""

    expert: str
    grew: bool
    images: int
    classes: list[str]
    adapter: str
    reason: str
    holdout_accuracy: float | None
    holdout_images: int = 0
    holdout_interval: list[float] | None = None  # the accuracy's, at 95%


@dataclass(frozen=True)
class Worse:
    """A class's accuracy: on the pinned images if it has any, or else on held-out ones."""

    label: str
    before: float
    after: float


@dataclass(frozen=True)
class Update:
    """What `learn` or `stream` changed."""

    revision: int
    expert: str | None  # the one that took the most images
    grew: bool
    images: int  # learned for the first time
    already_learned: int
    relabelled: int
    classes_added: list[str]
    skipped: int
    holdout_accuracy: float | None  # of `expert`, over all its classes
    holdout_per_class: dict[str, float]
    events: list[Decision]
    notes: list[str]
    holdout_images: int = 0
    holdout_interval: list[float] | None = None
    kept: int = 0  # pictures that the model now keeps
    saved: bool = True  # False if nothing changed
    worse: list[Worse] = field(default_factory=list)  # the largest fall first


@dataclass(frozen=True)
class Candidate:
    label: str
    score: float


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    score: float
    task: str
    unknown: bool
    top: list[Candidate]
    unknown_level: float = 0.0  # about the share of taught images that look more familiar
    notes: list[str] = field(default_factory=list, kw_only=True)  # what reading left out
    anomaly: float | None = None  # None without a normal class; about 1 where unknown begins
    accepted: bool | None = None  # None until the model is calibrated
    stale: bool = False  # whether the model has changed since then, so that nothing is accepted
    heatmap: str | None = None  # its file, if one was asked for

    def in_words(self, top: int | None = None) -> str:
        """A strange part gets no scores: they only compare classes, so a lone one has 100%."""
        if self.unknown and self.anomaly is not None:
            return f"unknown, nearest {self.label}"
        candidates = ", ".join(f"{each.label} ({each.score:.0%})" for each in self.top[:top])
        return "unknown, nearest " * self.unknown + candidates


@dataclass(frozen=True)
class Unreadable:
    """Stands in for the prediction of an image that could not be read."""

    path: str
    error: str


@dataclass(frozen=True)
class ClassResult:
    images: int
    accuracy: float
    precision: float | None = None  # of the answers that give this class; None if none does


@dataclass(frozen=True)
class Cut:
    """What comes of taking only the answers with at least this score."""

    score: float
    coverage: float
    precision: float


@dataclass(frozen=True)
class Mistake:
    path: str
    label: str
    predicted: str
    score: float
    picture: "Image"  # as the model saw it; left out of the JSON


@dataclass(frozen=True)
class Screening:
    """What a class of good parts let through. A part passes if it is called good, not unknown."""

    defects: int  # images of any other class, learned or not
    defects_passed: int
    good: int
    good_stopped: int


@dataclass(frozen=True)
class Evaluation:
    accuracy: float | None  # None when no image is of a learned class
    images: int  # of learned classes
    per_class: dict[str, ClassResult]
    unlearned: dict[str, int]  # images of each class that the model was never taught
    unknown: float | None  # the share of `images` marked unknown
    confusion: dict[str, dict[str, int]]  # label, then prediction; zeros left out
    worst_mistakes: list[Mistake]  # the most confident first
    split: str | None
    skipped: int
    notes: list[str]
    balanced_accuracy: float | None = None  # the mean of the classes' accuracies
    precision: float | None = None  # the mean of their precisions
    curve: list[Cut] = field(default_factory=list)  # by rising coverage
    accepted: float | None = None  # the share of all images, unlearned too; None until calibrated
    accepted_precision: float | None = None  # the share of those that are right
    unlearned_unknown: float | None = None  # None without a normal class or a promise
    screening: Screening | None = None  # None without a normal class
    taught: int = 0  # images that were left out, as the model was taught them or their originals


@dataclass(frozen=True)
class Promise:
    """Of the accepted answers, at least `precision` are right, with this `confidence`."""

    task: str | None  # None for every task
    label: str | None  # None for every class
    precision: float
    confidence: float
    measure: Measure
    threshold: float | None  # the least score or the most anomaly; None if nothing is accepted
    stale: bool = False


@dataclass(frozen=True, kw_only=True)
class Calibration(Promise):
    revision: int
    coverage: float  # the share of `images` that is accepted
    images: int  # that counted as evidence or, for one class, those of them answered with it
    unreadable: list[Unreadable]
    notes: list[str]
    saved: bool = True  # False if nothing changed, as when an unmet promise leaves a working one


@dataclass(frozen=True)
class Suggestion:
    """An image that is worth a label. `label` is the model's own guess."""

    path: str
    label: str
    reason: str
    score: float
    task: str
    group: int | None = None  # the number of a possible new class


@dataclass(frozen=True)
class Suspect:
    path: str
    label: str
    suggested: str | None  # the likelier label
    reason: str
    kind: Literal["label", "leak", "duplicate"]
    score: float  # from 0 to 1, within its kind
    twin: str | None = None  # the image that it repeats


class Findings(list[Suspect | Unreadable]):
    """An audit's. A label that could not be judged may be wrong, though it is not among them."""

    judged: int = 0  # images
    unjudged: int = 0


@dataclass(frozen=True)
class Withdrawal:
    """What `forget --images` changed."""

    revision: int
    images: int
    not_learned: int
    classes_removed: list[str]  # left without an image
    unreadable: list[Unreadable]


@dataclass(frozen=True)
class Written:
    """Predictions in a folder of Parquet parts."""

    images: int  # rows, with those of the unreadable ones
    parts: int
    resumed: int  # images that an earlier run had done
    unreadable: list[Unreadable]


@dataclass(frozen=True)
class Embedding:
    images: int
    width: int
    unreadable: list[Unreadable]


@dataclass(frozen=True)
class Neighbour:
    """A kept picture."""

    label: str
    similarity: float
    picture: "Image"


@dataclass(frozen=True)
class Explanation:
    prediction: Prediction
    shows: Literal["label", "anomaly"]  # what spoke for the label, or what was strange
    heat: "NDArray[Any]"  # a value for each of the model's pixels
    picture: "Image"  # the image under its heat
    nearest: list[Neighbour]


@dataclass(frozen=True)
class ExpertInfo:
    name: str
    adapter: str
    classes: list[str]
    images: int
    adapter_bytes: int
    inference_bytes: int  # the adapter included
    learning_bytes: int  # kept pictures included
    views: list[str] = field(default_factory=list)
    kept: int = 0  # pictures
    normal: str | None = None  # the class of good parts
    can_learn: bool = True  # False for a task that came without its sums


@dataclass(frozen=True)
class RevisionInfo:
    revision: int
    summary: str
    checksum: str
    erased: int = 0  # kept pictures that it deleted for good
    time: str | None = None  # in ISO 8601; None before format 3
    holdout_accuracy: float | None = None  # the mean over all classes
    pinned_accuracy: float | None = None


@dataclass(frozen=True)
class Info:
    format: int
    revision: int
    method: str
    backbone: str | None
    image_size: int
    classes: list[str]
    experts: list[ExpertInfo]
    shared_bytes: int  # what belongs to no one expert, such as Mask-RKR's base
    revisions: list[RevisionInfo]  # oldest first, ending with the current one
    range: tuple[float, float] | None = None  # the values that deep images are scaled from
    keep: int = 0  # the most pictures that the model keeps of a class
    promises: list[Promise] = field(default_factory=list)
    undone: list[RevisionInfo] = field(default_factory=list)  # for `redo`, the next first
    finder_classes: list[str] = field(default_factory=list)  # those that were taught from boxes
