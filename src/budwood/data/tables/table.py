"""The rows that every kind of table is read into."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

OBJECTS = "objects"  # the column in which the Hugging Face Hub keeps a picture's boxes
TOP_ROWS = 100  # How far down a table is looked at, to learn its layout.


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    cells: Sequence[Any]
    fault: str | None = None


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: Callable[[], Iterator[Row]]
    unit: str = "row"
    count: int | None = None  # Parquet knows it without reading the rows.
    class_names: Sequence[object] | None = None  # that integer labels stand for
    header_row: int | None = None

    def name_of(self, number: int) -> str:
        return f"{self.name} {self.unit} {number}"

    def top(self) -> list[Sequence[Any]]:
        """The cells of those among the first rows that fit the header."""
        rows = islice(self.rows(), TOP_ROWS)
        return [row.cells for row in rows if len(row.cells) == len(self.header)]
