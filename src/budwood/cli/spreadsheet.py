"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import io
import sys
from collections.abc import Callable, Sequence
from typing import IO

from budwood.results import Prediction, Unreadable
from budwood.wording import as_cell

COLUMNS = ("path", "label", "score", "task", "unknown", "error")


def utf8_output() -> IO[str]:
    """Standard output as a CSV file is written, whatever the code page of a Windows pipe."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    return sys.stdout


def start_csv(file: IO[str], more: Sequence[str] = ()) -> Callable[[Prediction | Unreadable], None]:
    """Writes the header, and returns the function that writes a row."""
    columns = (*COLUMNS, *more)
    writer = csv.DictWriter(file, columns, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writeheader()

    def write(result: Prediction | Unreadable) -> None:
        writer.writerow(
            {key: _cell(value) for key, value in vars(result).items() if key in columns}
        )
        file.flush()

    return write


def _cell(value: object) -> object:
    return as_cell(value) if isinstance(value, str) else value
