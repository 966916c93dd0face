"""CSV files and workbooks: cells of text, in which the header has to be found."""

import csv
import io
import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from budwood.data import formats, limits
from budwood.data.splits import is_split
from budwood.data.tables.columns import Columns, class_columns, is_header
from budwood.data.tables.table import TOP_ROWS, Row, Table
from budwood.errors import DataError
from budwood.wording import as_cell, listed

SEPARATORS = (",", ";", "\t")

Rows = Callable[[], Iterator[Row]]

csv.field_size_limit(max(csv.field_size_limit(), limits.MANIFEST_BYTES.most))


def delimited(text: str, name: str, columns: Columns, labelled: bool) -> Table:
    """Under the one separator with which some row names the columns."""
    readings = {separator: partial(_lines, text, separator) for separator in _separators(columns)}
    tables = _headed(readings, name, columns, labelled)
    # A header of one column has no separator in it to tell by.
    rivals = [separator for separator, table in tables.items() if len(table.header) > 1]
    if len(rivals) > 1:
        shown = " or ".join(map(repr, rivals))
        raise DataError(f"The separator of {name} could be {shown}. Set it with --separator.")
    table = tables[(rivals or list(tables))[0]] if tables else _caffe(text, name)
    return replace(table or _likeliest(readings, name, columns), unit="line")


def workbook(raw: bytes, name: str, columns: Columns, labelled: bool) -> Table:
    """Its one sheet of images, or its sheets that are named for splits."""
    readings = {title: partial(_cells, rows) for title, rows in _sheets(raw, name).items()}
    tables = _headed(readings, name, columns, labelled)
    first, *others = tables.values() or [_likeliest(readings, name, columns)]
    if not others:
        return first
    if not all(map(is_split, tables)) or any(table.header != first.header for table in others):
        raise DataError(f"{name} lists images on the sheets {listed(tables)}. Save one as CSV.")
    rows = [Row(r.number, [*r.cells, title]) for title, t in tables.items() for r in t.rows()]
    return Table(name, [*first.header, "split"], rows.__iter__)


def _separators(columns: Columns) -> tuple[str, ...]:
    if columns.separator is None:
        return SEPARATORS
    separator = "\t" if columns.separator in ("tab", r"\t") else columns.separator
    if len(separator) != 1 or separator in '"\r\n':
        raise DataError(f"The separator must be one character or 'tab', not {separator!r}.")
    return (separator,)


def _lines(text: str, separator: str) -> Iterator[Row]:
    """The rows that are not blank, each with the line on which it starts."""
    lines = io.StringIO(text, newline="")
    # Without `strict`, a quote that never closes would swallow the later rows in silence.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            cells = list(map(_text, next(reader)))
        except StopIteration:
            return
        except csv.Error as error:
            yield Row(line, [], f"bad quoting from here to line {reader.line_num}: {error}")
        else:
            if any(cells):
                yield Row(line, cells)


def _sheets(raw: bytes, name: str) -> dict[str, Any]:
    program, room = Path(__file__).with_name("sheets.py"), limits.unpacked(len(raw)).most
    run = subprocess.run([sys.executable, "-P", program, str(room)], input=raw, capture_output=True)
    if not run.returncode:
        return json.loads(run.stdout)
    said = run.stderr.decode(errors="replace").strip()
    if "memory" in said.lower() or "Cell limit" in said:
        raise DataError(f"{name} has cells too far apart to be read. Save its table as CSV.")
    raise DataError(f"{name} is damaged or not a workbook: {said.rpartition(': ')[2]}")


def _cells(rows: list[tuple[int, list[object]]]) -> Iterator[Row]:
    for number, values in rows:
        # Excel holds every number as a float, and shows 7.0 as 7.
        if any(cells := [_text(f"{v:.15g}" if isinstance(v, float) else str(v)) for v in values]):
            yield Row(number, cells)


def _text(cell: str) -> str:
    """Without the mark by which our own CSV files keep a name from being taken for a formula."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and as_cell(cell[1:]) == cell else cell


def _headed(
    readings: Mapping[str, Rows], name: str, columns: Columns, labelled: bool
) -> dict[str, Table]:
    """The readings that have a header near their top, or a layout that needs none."""
    tables = {}
    for key, rows in readings.items():
        top = [list(row.cells) for row in islice(rows(), TOP_ROWS)]
        for at, cells in enumerate(top):
            if is_header(columns, cells, labelled=labelled) or class_columns(columns, top[at:]):
                tables[key] = _below(rows, at, name, cells)
                break
        else:
            if top and _is_vertex(top):
                tables[key] = Table(name, ["split", "path", "label"], partial(_vertex_rows, rows))
    return tables


def _below(rows: Rows, at: int, name: str, header: list[str]) -> Table:
    return Table(name, header, lambda: islice(rows(), at + 1, None))


def _likeliest(readings: Mapping[str, Rows], name: str, columns: Columns) -> Table:
    """Where no row names both columns, the one that a refusal should show."""
    found = [
        (len(row.cells) > 1 and is_header(columns, row.cells, labelled=False), row, at, rows)
        for rows in readings.values()
        for at, row in enumerate(islice(rows(), TOP_ROWS))
    ]
    if not found:
        raise DataError(f"{name} is empty.")
    _, row, at, rows = max(found, key=lambda each: (each[0], len(each[1].cells), -each[2]))
    return replace(_below(rows, at, name, list(row.cells)), header_row=row.number)


def _is_vertex(top: list[list[str]]) -> bool:
    """Vertex AI's files have no header: a row is a path and a label, perhaps after a split."""
    first = top[0][_has_use(top[0]) :]
    is_marked = any(_has_use(cells) or "".join(cells).startswith("gs://") for cells in top)
    return is_marked and len(first) > 1 and formats.has_suffix(first[0], formats.IMAGES)


def _has_use(cells: Any) -> bool:
    return len(cells) > 1 and (is_split(cells[0]) or cells[0].casefold() in ("", "unassigned"))


def _vertex_rows(rows: Rows) -> Iterator[Row]:
    for row in rows():
        cells = list(row.cells) if _has_use(row.cells) else ["", *row.cells]
        yield replace(row, cells=cells if any(cells[3:]) else cells[:3])  # as a spreadsheet pads


def _caffe(text: str, name: str) -> Table | None:
    """Caffe's lists have no header either: a line is a path, a space and a class's number."""

    def rows() -> Iterator[Row]:
        for number, line in enumerate(io.StringIO(text, newline=None), start=1):
            if cells := line.strip().rsplit(maxsplit=1):
                is_whole = cells[-1].isdecimal()
                yield Row(number, cells, None if is_whole else "it ends in no class's number")

    first = next(rows(), None)
    is_caffe = first and not first.fault and formats.has_suffix(first.cells[0], formats.IMAGES)
    return Table(name, ["path", "label"], rows) if is_caffe else None
