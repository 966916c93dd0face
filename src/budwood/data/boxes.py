"""Boxes around subjects, as an annotation gives them, and then in the upright picture's pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from budwood.data import limits
from budwood.data.labels import class_name
from budwood.errors import DataError

Size = tuple[float, float]
Edges = tuple[int, int, int, int]

LEAST_GIVEN = 0.2  # the score of another detector's box; MegaDetector's authors advise it
CATEGORY = ("category", "categories", "label", "labels", "category_id")
# For the EXIF orientations that swap a picture's sides: whether x and y then run backwards.
TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    label: str | None = None
    score: float = 1.0  # of whatever found it

    @classmethod
    def of(cls, edges: Any, label: object = None, score: Any = 1.0) -> Self:
        """From four numbers, or their texts."""
        try:
            *numbers, score = map(float, [*edges, score])
        except (TypeError, ValueError):
            numbers = []
        if isinstance(edges, str) or len(numbers) != 4 or not math.isfinite(sum(numbers) + score):
            raise DataError(f"a box is four numbers, not {str(edges)[:80]}")
        left, top, right, bottom = numbers
        if right < left or bottom < top:
            shown = ", ".join(f"{number:g}" for number in numbers)
            raise DataError(f"a box's left, top, right and bottom cannot be {shown}")
        return cls(left, top, right, bottom, None if label is None else class_name(label), score)

    @classmethod
    def sized(cls, values: Any, label: object = None, score: Any = 1.0) -> Self:
        """From its left, top, width and height."""
        match values:
            case [int(x) | float(x), int(y) | float(y), int(w) | float(w), int(h) | float(h)]:
                return cls.of([x, y, x + w, y + h], label, score)
        raise DataError(f"a box is four numbers, not {str(values)[:80]}")

    @property
    def edges(self) -> Edges:
        """Whole pixels, and at least one."""
        left, top = math.ceil(self.left - 0.5), math.ceil(self.top - 0.5)
        return left, top, max(round(self.right), left + 1), max(round(self.bottom), top + 1)


@dataclass(frozen=True)
class Boxes:
    """All those of one picture."""

    given: Sequence[Box]
    size: Size | None = None  # of the picture that they were drawn on, if that is stated
    are_shares: bool = False  # of the picture's sides, and not pixels

    def __post_init__(self) -> None:
        limits.BOXES.check(len(self.given), "the picture")

    @property
    def filled(self) -> list[Box]:
        return [box for box in self.given if box.left < box.right and box.top < box.bottom]

    def likely(self) -> Self:
        """A detector's file also holds its faintest guesses, which are no labels."""
        return replace(self, given=[box for box in self.given if box.score >= LEAST_GIVEN])

    def within(self, size: Size, orientation: int | None, notes: list[str]) -> list[Box]:
        """The filled ones, in the pixels of an upright picture of this size."""
        width, height = size
        drawn = (1, 1) if self.are_shares else self.size or size
        is_turned = not self.are_shares and not _is_shaped_like(drawn, size)
        if is_turned and not (orientation in TURNS and _is_shaped_like(drawn[::-1], size)):
            raise DataError(
                f"its boxes were drawn on a picture of {drawn[0]:g}×{drawn[1]:g} px, "
                f"and it has {width}×{height}"
            )
        if len(self.filled) < len(self.given):
            notes.append("An empty box was left out")
        placed = []
        for box in self.filled:
            spans = [[edge / drawn[axis] for edge in box[:4][axis::2]] for axis in (0, 1)]
            if any(low >= 1 or high <= 0 for low, high in spans):
                shown = ", ".join(f"{edge:g}" for edge in box[:4])
                raise DataError(f"the box {shown} lies outside its {width}×{height} px")
            if any(low < -0.01 or high > 1.01 for low, high in spans):
                notes.append("A box was cut at its picture's edge")
            if is_turned:  # The tool that drew it showed the picture as it is stored.
                turned = zip(spans[::-1], TURNS[orientation or 0], strict=True)
                spans = [[1 - b, 1 - a] if backwards else [a, b] for (a, b), backwards in turned]
            (left, right), (top, bottom) = (
                (min(max(low * side, 0), side - 1), min(high * side, side))
                for (low, high), side in zip(spans, size, strict=True)
            )
            placed.append(Box(*Box(left, top, right, bottom).edges, box.label, box.score))
        return placed


def of_objects(objects: Any, names: Sequence[object] | None = None) -> Boxes:
    """The Hugging Face Hub's form: a record of lists, or a list of records."""
    if isinstance(objects, dict):
        if len({len(each or ()) for each in objects.values()}) > 1:
            raise DataError("its lists of boxes and of categories differ in length")
        columns = (each or () for each in objects.values())
        objects = [dict(zip(objects, row, strict=True)) for row in zip(*columns, strict=True)]
    boxes = []
    for each in objects or ():
        label = next((each[key] for key in CATEGORY if key in (each or ())), None)
        boxes.append(Box.sized(each and each.get("bbox"), class_name(label, names)))
    return Boxes(boxes)


def stated_size(width: Any, height: Any) -> Size | None:
    """Some tools write nothing there, or zeros."""
    try:
        size = float(width), float(height)
    except (TypeError, ValueError):
        return None
    return size if all(0 < side < math.inf for side in size) else None


def _is_shaped_like(a: Size, b: Size) -> bool:
    """A picture may have been scaled since it was annotated."""
    return math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=0.02)
