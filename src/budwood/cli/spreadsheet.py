"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from budwood.subjects.records import FramePrediction
from budwood.wording import as_cell

COLUMNS = ("path", "label", "score", "task", "unknown", "error")
EDGES = ("left", "top", "right", "bottom")
VISIT_COLUMNS = ("start", "end", "frames", "time", *EDGES)


def utf8_output() -> IO[str]:
    """Standard output as a CSV file is written, whatever the code page of a Windows pipe."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    return sys.stdout


def start_csv(file: IO[str], more: Sequence[str] = ()) -> Callable[[object], None]:
    """Writes the header, and returns the function that writes a row."""
    columns = (*COLUMNS, *more)
    writer = csv.DictWriter(file, columns, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writeheader()

    def write(result: object) -> None:
        for row in rows_of(result):
            writer.writerow({key: _cell(value) for key, value in row.items() if key in columns})
        file.flush()

    return write


def rows_of(record: object) -> Iterator[dict[str, object]]:
    """For a spreadsheet: a row for each subject, or a blank one for a frame that has none."""
    if isinstance(record, FramePrediction) and record.subjects is not None:
        frame: dict[str, object] = {
            "path": record.path,
            "time": record.time,
            "drawing": record.drawing,
        }
        yield from [row | frame for each in record.subjects for row in rows_of(each)] or [frame]
    else:
        yield vars(record) | dict(zip(EDGES, getattr(record, "box", ()), strict=False))


def _cell(value: object) -> object:
    return as_cell(value) if isinstance(value, str) else value
