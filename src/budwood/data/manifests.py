"""Reads a CSV or TSV file that lists images."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from budwood.data import limits
from budwood.data.columns import Columns, find_label, find_path, is_header
from budwood.data.labels import class_name
from budwood.data.references import locate
from budwood.data.samples import Sample, Source
from budwood.data.text import read_text
from budwood.errors import DataError
from budwood.wording import cause, counted, listed

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
SEPARATORS = (",", ";", "\t")
ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
TITLE_ROWS = 100  # How far down the header is looked for.


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]
    fault: str | None = None


def read_manifest(path: Path, columns: Columns, *, labelled: bool) -> Source:
    try:
        limits.MANIFEST_BYTES.check(path.stat().st_size, str(path))
        text, encoding = read_text(path.read_bytes(), list(ENCODINGS), str(path))
    except OSError as error:
        raise DataError(f"{path} cannot be read: {cause(error)}") from error
    separator, header = _find_header(text, columns, labelled, path)
    path_at = find_path(columns, header.cells, path)
    label_at = find_label(columns, header.cells, path) if labelled else None

    def body() -> Iterator[Row]:
        return (row for row in _rows(text, separator) if row.line > header.line)

    def sample(row: Row) -> Sample:
        name = f"{path} line {row.line}"
        if row.fault:
            return Sample.bad(name, row.fault)
        if len(row.cells) != len(header.cells):
            fields = counted(len(row.cells), "field")
            return Sample.bad(name, f"it has {fields}, and the header has {len(header.cells)}")
        reference = row.cells[path_at]
        name = f"{name}: {reference}" if reference else name
        try:
            if label_at is None:  # A prediction names a file that can be opened.
                file = locate(reference, path.parent)
                return Sample.of(str(file), None, file)
            label = class_name(row.cells[label_at])
        except DataError as error:
            return Sample.bad(name, str(error))
        return Sample(name, label, partial(locate, reference, path.parent))

    notes = [] if encoding == "utf_8" else [f"Read {path} as {ENCODINGS[encoding]}."]
    return Source(lambda: map(sample, body()), sum(1 for _ in body()), notes)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that are not blank, each with the line on which it starts."""
    lines = io.StringIO(text, newline="")
    # Without `strict`, a quote that never closes would swallow the later rows in silence.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            yield Row(line, [], f"bad quoting from here to line {reader.line_num}: {error}")
        else:
            if any(cells):
                yield Row(line, cells)


def _find_header(text: str, columns: Columns, labelled: bool, path: Path) -> tuple[str, Row]:
    """The separator under which some row names the columns, and the first such row."""
    tops = {sep: list(islice(_rows(text, sep), TITLE_ROWS)) for sep in _separators(columns)}
    headers: dict[str, Row] = {}
    for separator, rows in tops.items():
        for row in rows:
            if is_header(columns, row.cells, labelled=labelled):
                headers.setdefault(separator, row)
    if not headers:
        raise _no_header([row for rows in tops.values() for row in rows], columns, labelled, path)
    # A header of one column has no separator in it to tell by.
    rivals = [separator for separator, row in headers.items() if len(row.cells) > 1]
    if len(rivals) > 1:
        shown = " or ".join(map(repr, rivals))
        raise DataError(f"The separator of {path} could be {shown}. Set it with --separator.")
    separator = (rivals or list(headers))[0]
    return separator, headers[separator]


def _separators(columns: Columns) -> tuple[str, ...]:
    if columns.separator is None:
        return SEPARATORS
    separator = "\t" if columns.separator in ("tab", r"\t") else columns.separator
    if len(separator) != 1 or separator in '"\r\n':
        raise DataError(f"The separator must be one character or 'tab', not {separator!r}.")
    return (separator,)


def _no_header(rows: list[Row], columns: Columns, labelled: bool, path: Path) -> DataError:
    if not rows:
        return DataError(f"{path} is empty.")
    likeliest = max(rows, key=lambda row: (len(row.cells), -row.line))
    expected = [columns.path or "path"] + ([columns.label or "label"] if labelled else [])
    return DataError(
        f"{path} has no header that names the columns {listed(expected)}: "
        f"line {likeliest.line} has {listed(cell[:80] for cell in likeliest.cells)}. Add a header, "
        "name the columns with --path-column and --label-column, or set --separator."
    )
