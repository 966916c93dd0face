"""A table with a row for each box."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from budwood.data.annotations.pictures import located
from budwood.data.boxes import Box, Boxes
from budwood.data.tables.columns import Columns, find_label, find_named, find_path
from budwood.data.tables.manifest import Entry
from budwood.data.tables.references import Locator
from budwood.data.tables.table import Row, Table
from budwood.errors import DataError

EDGES = (
    ("left", "xmin", "x1"),
    ("top", "ymin", "y1"),
    ("right", "xmax", "x2"),
    ("bottom", "ymax", "y2"),
)
SCORE = ("score", "conf", "confidence")


def has_boxes(header: Sequence[str]) -> bool:
    return all(find_named(header, names) is not None for names in EDGES)


def read(table: Table, columns: Columns, locator: Locator) -> list[Entry]:
    """A row whose edges are blank names a picture that has no box."""
    header, label_at = table.header, None
    path_at, score_at = find_path(columns, header, table.name), find_named(header, SCORE)
    edges_at = [find_named(header, names) or 0 for names in EDGES]
    with suppress(DataError):  # Boxes that are only to be labelled need no labels.
        label_at = find_label(columns, header, table.name)
    by_picture = defaultdict(list)
    for row in table.rows():
        if row.fault or len(row.cells) != len(header):
            fault = row.fault or "it has not as many fields as the header"
            raise DataError(f"{table.name} {table.unit} {row.number}: {fault}.")
        by_picture[row.cells[path_at]].append(row)

    def boxes(rows: Sequence[Row]) -> Boxes:
        found = []
        for cells in (row.cells for row in rows):
            label, score = (None if at is None else cells[at] for at in (label_at, score_at))
            if any(edges := [cells[at] for at in edges_at]):
                found.append(Box.of(edges, label or None, score or 1))
        are_shares = all(max(box[:4]) <= 1 for box in found)  # No subject fits in one pixel.
        return Boxes(found, are_shares=are_shares)

    return located({path: partial(boxes, rows) for path, rows in by_picture.items()}, locator)
