"""The page that `evaluate --report` writes for boxes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from budwood.data import Box, Frame
from budwood.report.page import data_url, write_page
from budwood.subjects.drawing import draw
from budwood.subjects.records import BoxEvaluation

COLOURS = {"right": "#3ee0c5", "missed": "#ffd23f", "false": "#ff6b81"}
SIDE = 640


class Example(NamedTuple):
    name: str
    picture: str
    missed: int
    false_finds: int

    @classmethod
    def of(
        cls, frame: Frame, right: Sequence[Box], missed: Sequence[Box], false: Sequence[Box]
    ) -> Self:
        marks = [
            *((box[:4], f"missed {box.label}", COLOURS["missed"]) for box in missed),
            *((box[:4], f"false {box.label} {box.score:.0%}", COLOURS["false"]) for box in false),
            *((box[:4], "", COLOURS["right"]) for box in right),
        ]
        picture = data_url(draw(frame.image, marks, SIDE), "webp")
        return cls(frame.name, picture, len(missed), len(false))

    @property
    def faults(self) -> int:
        return self.missed + self.false_finds


def write_subjects(
    file: Path, evaluation: BoxEvaluation, examples: Sequence[Example], *, model: str, data: str
) -> None:
    values = {"evaluation": evaluation, "examples": examples, "model": model, "data": data}
    write_page(file, "subjects.html", values)
