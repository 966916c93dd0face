"""Each kind of file that holds a table, read by its library into the same rows."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any
from xml.etree import ElementTree

from budwood.data import formats, limits
from budwood.data.columns import Columns, class_columns, find_label, is_header
from budwood.data.parquet import parquet_table
from budwood.data.splits import is_split
from budwood.data.tables import TOP_ROWS, Row, Table
from budwood.data.text import read_text, refuse_garbled
from budwood.data.tree import File
from budwood.errors import DataError
from budwood.wording import cause, listed

SEPARATORS = (",", ";", "\t")
ENCODINGS = ("utf_8", "utf_16", "cp1252")
# Label Studio keeps a model's guesses and unsent work beside what people have labelled.
NOT_LABELS = ("predictions", "drafts", "prediction")

Rows = Callable[[], Iterator[Row]]

csv.field_size_limit(max(csv.field_size_limit(), limits.MANIFEST_BYTES.most))


def open_table(file: File, columns: Columns, *, labelled: bool) -> Table:
    if formats.has_suffix(file.name, formats.PARQUET):
        return parquet_table(file, columns, labelled=labelled)
    raw = file.read()
    if formats.has_suffix(file.name, formats.WORKBOOKS):
        return _workbook(raw, file.name, columns, labelled)
    if formats.has_suffix(file.name, (".xml",)):
        return _cvat(raw, file.name)
    text, guess = read_text(raw, file.name, columns.encoding, ENCODINGS)
    if formats.has_suffix(file.name, formats.JSON_TABLES):
        table = _json(text, file.name)
    else:
        table = _delimited(text, file.name, columns, labelled, guess)
    return replace(table, guessed_encoding=guess)


def _delimited(text: str, name: str, columns: Columns, labelled: bool, guess: str | None) -> Table:
    """Under the one separator with which some row names the columns."""
    readings = {separator: partial(_lines, text, separator) for separator in _separators(columns)}
    tables = _headed(readings, name, columns, labelled)
    if not tables:
        refuse_garbled(text[:1000].split(), guess, name)
        raise _no_header(readings.values(), name, columns, labelled)
    # A header of one column has no separator in it to tell by.
    rivals = [separator for separator, table in tables.items() if len(table.header) > 1]
    if len(rivals) > 1:
        shown = " or ".join(map(repr, rivals))
        raise DataError(f"The separator of {name} could be {shown}. Set it with --separator.")
    return replace(tables[(rivals or list(tables))[0]], unit="line")


def _lines(text: str, separator: str) -> Iterator[Row]:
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


def _separators(columns: Columns) -> tuple[str, ...]:
    if columns.separator is None:
        return SEPARATORS
    separator = "\t" if columns.separator in ("tab", r"\t") else columns.separator
    if len(separator) != 1 or separator in '"\r\n':
        raise DataError(f"The separator must be one character or 'tab', not {separator!r}.")
    return (separator,)


def workbook_text(file: File) -> str:
    """Every sheet's rows, a line each."""
    sheets = _sheets(file.read(), file.name).values()
    return "\n".join(",".join(row.cells) for rows in sheets for row in rows())


def _sheets(raw: bytes, name: str) -> dict[str, Rows]:
    from python_calamine import CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        sheets = {title: book.get_sheet_by_name(title) for title in book.sheet_names}
        grids = {title: sheet.to_python(skip_empty_area=False) for title, sheet in sheets.items()}
    except Exception as error:
        raise DataError(f"{name} is damaged or not a workbook: {cause(error)}") from error
    return {title: partial(_cells, grid) for title, grid in grids.items()}


def _workbook(raw: bytes, name: str, columns: Columns, labelled: bool) -> Table:
    """Its one sheet of images, or its sheets that are named for splits."""
    readings = _sheets(raw, name)
    tables = _headed(readings, name, columns, labelled)
    if not tables:
        raise _no_header(readings.values(), name, columns, labelled)
    first, *others = tables.values()
    if not others:
        return first
    if not all(map(is_split, tables)) or any(table.header != first.header for table in others):
        raise DataError(f"{name} lists images on the sheets {listed(tables)}. Save one as CSV.")
    rows = [Row(r.number, [*r.cells, title]) for title, t in tables.items() for r in t.rows()]
    return Table(name, [*first.header, "split"], rows.__iter__)


def _cells(grid: list[list[Any]]) -> Iterator[Row]:
    for number, values in enumerate(grid, start=1):
        # Excel holds every number as a float, and shows 7.0 as 7.
        cells = [(f"{v:.15g}" if isinstance(v, float) else str(v)).strip() for v in values]
        if any(cells):
            yield Row(number, cells)


def _headed(
    readings: Mapping[str, Rows], name: str, columns: Columns, labelled: bool
) -> dict[str, Table]:
    """The readings that have a header near their top, or a layout that needs none."""

    def below(rows: Rows, header: list[str], start: int) -> Table:
        return Table(name, header, lambda: islice(rows(), start, None))

    tables = {}
    for key, rows in readings.items():
        top = [list(row.cells) for row in islice(rows(), TOP_ROWS)]
        for index, cells in enumerate(top):
            if is_header(columns, cells, labelled=labelled) or class_columns(columns, top[index:]):
                tables[key] = below(rows, cells, index + 1)
                break
        else:
            if top and _is_vertex(top[0]):
                tables[key] = below(rows, ["split", "path", "label"], 0)
            elif top and len(top[0]) == 2 and top[0][0].startswith("gs://"):
                tables[key] = below(rows, ["path", "label"], 0)
    return tables


def _is_vertex(cells: list[str]) -> bool:
    """Vertex AI's files have no header: a row is the split, which may be open, a path, a label."""
    is_use = bool(cells) and (is_split(cells[0]) or cells[0].casefold() in ("", "unassigned"))
    return is_use and len(cells) >= 3 and formats.has_suffix(cells[1], formats.IMAGES)


def _no_header(readings: Iterable[Rows], name: str, columns: Columns, labelled: bool) -> DataError:
    top = [row for rows in readings for row in islice(rows(), TOP_ROWS)]
    if not top:
        return DataError(f"{name} is empty.")
    for row in top if labelled else []:
        if len(row.cells) > 1 and is_header(columns, row.cells, labelled=False):
            find_label(columns, row.cells, f"{name} line {row.number}")  # which refuses it
    likeliest = max(top, key=lambda row: (len(row.cells), -row.number))
    expected = [columns.path or "path"] + ([columns.label or "label"] if labelled else [])
    return DataError(
        f"{name} has no header that names the columns {listed(expected)}: line "
        f"{likeliest.number} has {listed(cell[:80] for cell in likeliest.cells)}. Add a header, "
        "name the columns with --path-column and --label-column, or set --separator."
    )


def _json(text: str, name: str) -> Table:
    """A list of records, a record on each line, or one record from file names to labels."""
    try:
        if not formats.has_suffix(name, (".json",)):
            lines = enumerate(io.StringIO(text, newline=None), start=1)
            records = {number: _line(line) for number, line in lines if line.strip()}
            return replace(_records(name, records), unit="line")
        content = json.loads(text)
        if isinstance(content, dict) and all(
            formats.has_suffix(k, formats.IMAGES) for k in content
        ):
            content = [{"path": path, "label": label} for path, label in content.items()]
        if not isinstance(content, list):
            raise DataError(f"{name} is not a list of records, one for each image.")
        return _records(name, dict(enumerate(content, start=1)))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name} is not valid JSON: {cause(error)}") from error


def _line(line: str) -> object:
    try:
        return json.loads(line)
    except ValueError:
        return None


def _records(name: str, records: Mapping[int, object]) -> Table:
    flat = {number: flattened(r) for number, r in records.items() if isinstance(r, dict)}
    if not flat:
        raise DataError(f"{name} holds no JSON record for an image.")
    header = list(dict.fromkeys(key for record in flat.values() for key in record))

    def row(number: int) -> Row:
        if number not in flat:
            return Row(number, [], "it is not a JSON record")
        return Row(number, [flat[number].get(key) for key in header])

    return Table(name, header, lambda: map(row, records))


def flattened(record: dict[str, Any]) -> dict[str, Any]:
    """Nested values under their own keys. A key with several values has the list of them."""
    found: dict[str, dict[object, None]] = {}

    def gather(key: str, value: Any) -> None:
        if isinstance(value, dict):
            for inner in value:
                if inner not in NOT_LABELS and not value.get("was_cancelled"):
                    gather(inner.rpartition("/")[2], value[inner])
        elif isinstance(value, list):
            for item in value:
                gather(key, item)
        elif value is not None:
            found.setdefault(key, {})[value] = None

    gather("", record)
    return {key: list(seen) if len(seen) > 1 else next(iter(seen)) for key, seen in found.items()}


def _cvat(raw: bytes, name: str) -> Table:
    """CVAT's annotations.xml, in which an image's label is its tag."""
    try:
        images = list(ElementTree.fromstring(raw).iter("image"))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise DataError(f"{name} is not valid XML: {cause(error)}") from error
    tags = [[tag.get("label") for tag in image.iter("tag")] for image in images]
    if not any(tags):
        raise DataError(f"{name} has no tags on whole images, as CVAT writes them.")
    records = [
        {"path": image.get("name"), "label": labels, "split": image.get("subset")}
        for image, labels in zip(images, tags, strict=True)
    ]
    return _records(name, dict(enumerate(records, start=1)))
