"""Files of boxes. Each format's reader gives an entry for each picture, with all its boxes."""

from collections.abc import Iterator
from contextlib import contextmanager

from budwood.data import formats
from budwood.data.annotations import records, rows
from budwood.data.listing import File, decoded
from budwood.data.tables import open_table
from budwood.data.tables.columns import Columns
from budwood.data.tables.manifest import Entry
from budwood.data.tables.references import Locator
from budwood.errors import DataError
from budwood.wording import cause


def read_boxes(file: File, columns: Columns, locator: Locator) -> list[Entry] | None:
    """Of a file that lists many pictures. None if it has no boxes."""
    locator = locator if columns.images is None else Locator.named(columns.images)
    if formats.has_suffix(file.name, (".json", ".jsonl")):
        if not records.MARK.search(raw := file.read()):
            return None
        with blaming(file):
            return records.read(decoded(raw, columns.encoding, file.name), file.name, locator)
    if formats.has_suffix(file.name, (".csv", ".tsv", *formats.WORKBOOKS)):
        try:
            table = open_table(file, columns, labelled=False)
        except DataError:  # Whoever reads it as a table says why.
            return None
        return rows.read(table, columns, locator) if rows.has_boxes(table.header) else None
    return None


@contextmanager
def blaming(file: File) -> Iterator[None]:
    """A file may lack any field, or hold anything in it."""
    try:
        yield
    except (AttributeError, LookupError, RecursionError, SyntaxError, TypeError, ValueError) as e:
        fault = f"it lacks {e}" if isinstance(e, KeyError) else cause(e)
        raise DataError(f"{file.name} is damaged: {fault}.") from e
