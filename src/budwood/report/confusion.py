"""Lays out a confusion matrix that can be read, however many classes there are."""

from collections.abc import Mapping
from dataclasses import dataclass

MOST_CLASSES = 100  # Beyond this the names no longer fit, and the matrix shows a selection.
SELECTED_CLASSES = 40
GRID_PIXELS = 920
LARGEST_CELL = 56


@dataclass(frozen=True)
class Cell:
    label: str
    predicted: str
    images: int
    share: float  # of the label's images


@dataclass(frozen=True)
class Matrix:
    rows: dict[str, int]  # each name's position
    columns: dict[str, int]
    cells: list[Cell]
    cell_pixels: int
    left_out: int  # classes


def cells_of(confusion: Mapping[str, Mapping[str, int]]) -> list[Cell]:
    cells = []
    for label, answers in confusion.items():
        total = sum(answers.values())
        cells += [Cell(label, answer, count, count / total) for answer, count in answers.items()]
    return cells


def mix_ups(cells: list[Cell]) -> list[Cell]:
    """The cells off the diagonal, the fullest first."""
    wrong = (cell for cell in cells if cell.label != cell.predicted)
    return sorted(wrong, key=lambda cell: (-cell.images, -cell.share))


def lay_out(cells: list[Cell]) -> Matrix:
    labels = dict.fromkeys(cell.label for cell in cells)
    # A class that was only ever predicted needs a column, but no row.
    every = list(labels | dict.fromkeys(cell.predicted for cell in cells))
    names = every if len(every) <= MOST_CLASSES else _most_confused(cells)
    rows = {name: row for row, name in enumerate(name for name in names if name in labels)}
    columns = {name: column for column, name in enumerate(rows | dict.fromkeys(names))}
    return Matrix(
        rows,
        columns,
        [cell for cell in cells if cell.label in rows and cell.predicted in columns],
        cell_pixels=min(LARGEST_CELL, GRID_PIXELS // max(len(columns), 1)),
        left_out=len(every) - len(columns),
    )


def _most_confused(cells: list[Cell]) -> list[str]:
    names = dict.fromkeys(name for cell in mix_ups(cells) for name in (cell.label, cell.predicted))
    return list(names)[:SELECTED_CLASSES]
