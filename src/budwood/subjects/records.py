"""What the verbs return about subjects. The command line's JSON is these, field for field."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from budwood.results import Prediction

if TYPE_CHECKING:
    from PIL.Image import Image

Edges = tuple[int, int, int, int]  # left, top, right and bottom, in the upright picture's pixels


@dataclass(frozen=True, kw_only=True)
class Subject(Prediction):
    """Its `score` is that of its label, times its `presence`."""

    box: Edges
    presence: float = 1.0  # how sure the finder is that anything is there


@dataclass(frozen=True, kw_only=True)
class FramePrediction(Prediction):
    """The answer for a whole picture, with those for its subjects."""

    subjects: list[Subject] | None  # None if none were looked for
    size: tuple[int, int]  # the upright picture's width and height
    time: float | None = None  # in a video, in seconds
    drawing: str | None = None  # its file, if one was asked for


@dataclass(frozen=True)
class Visit:
    """One subject, from the first frame that shows it to the last."""

    path: str
    label: str
    score: float
    start: float
    end: float
    task: str
    unknown: bool
    frames: int
    time: float  # of the frame that shows it best
    box: Edges  # in that frame
    picture: "Image"  # cut from that frame; left out of the JSON
    drawing: str | None = None  # the picture's file, if one was asked for


@dataclass(frozen=True)
class ClassBoxes:
    ap50: float
    boxes: int
    missed: int
    false_finds: int
    count_error: float  # the mean over pictures of how far its count is off


@dataclass(frozen=True)
class BoxEvaluation:
    ap50: float | None  # the mean over classes; None when no box is of a learned class
    count_error: float  # the mean over pictures of how far the count of all subjects is off
    images: int
    boxes: int  # of learned classes
    per_class: dict[str, ClassBoxes]
    unlearned: dict[str, int]  # boxes of each class that the finder was never taught
    split: str | None
    skipped: int
    notes: list[str] = field(default_factory=list)
