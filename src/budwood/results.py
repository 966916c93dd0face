"""What the verbs return. The command line's JSON is these records, field for field."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image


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


@dataclass(frozen=True)
class Unreadable:
    """Stands in for the prediction of an image that could not be read."""

    path: str
    error: str


@dataclass(frozen=True)
class ClassResult:
    images: int
    accuracy: float


@dataclass(frozen=True)
class Mistake:
    path: str
    label: str
    predicted: str
    score: float
    picture: "Image"  # as the model saw it; left out of the JSON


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


@dataclass(frozen=True)
class RevisionInfo:
    revision: int
    summary: str
    checksum: str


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
