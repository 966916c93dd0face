"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import io
import sys
import unicodedata
from collections.abc import Callable
from typing import IO

from budwood.cli.output import printable
from budwood.results import Prediction, Unreadable

COLUMNS = ("path", "label", "score", "task", "unknown", "error")


def utf8_output() -> IO[str]:
    """Standard output as a CSV file is written, whatever the code page of a Windows pipe."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    return sys.stdout


def start_csv(file: IO[str]) -> Callable[[Prediction | Unreadable], None]:
    """Writes the header, and returns the function that writes a row."""
    writer = csv.DictWriter(file, COLUMNS, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writeheader()

    def write(result: Prediction | Unreadable) -> None:
        writer.writerow(
            {key: _cell(value) for key, value in vars(result).items() if key in COLUMNS}
        )
        file.flush()

    return write


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    # Spreadsheets skip leading spaces, and some accept the full-width signs too.
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text
