"""Tables that list the images, as labelling tools and data set hosts write them."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from budwood.data import formats
from budwood.data.annotations.rows import has_boxes
from budwood.data.layouts import shards
from budwood.data.layouts.claim import Claim, Search
from budwood.data.listing import File
from budwood.data.splits import is_split, split_in
from budwood.data.tables import open_table
from budwood.data.tables.columns import find_folder, open_columns
from budwood.data.tables.manifest import Entry, Manifest
from budwood.data.tables.references import Locator
from budwood.data.tables.table import Table
from budwood.errors import DataError
from budwood.wording import listed

# A Kaggle download's sample_submission.csv has a made-up label for each test image.
NEVER_LABELS = re.compile(r"submission|readme|licen[cs]e|credits|attribution", re.IGNORECASE)
CALLED_LABELS = re.compile(r"(label|annot|truth)[^/\\]*$", re.IGNORECASE)
UNREAD = (".mat", ".numbers", ".npy", ".pkl", ".arrow")
MOST_ROWS = 100_000  # that are looked at, of a table whose columns are not known


def recognise(search: Search) -> Claim | None:
    tables: dict[str, list[Entry]] = {}
    doubts = []
    # A refusal names the first, and a Kaggle download's test.csv never has labels.
    for path, file in sorted(search.listing.others.items(), key=lambda f: split_in(f[0]) == "test"):
        if not formats.has_suffix(path[-1], formats.TABLES + UNREAD) or path in search.sidecars:
            continue
        if NEVER_LABELS.search(path[-1]) or shards.is_parquet_shard(file, search):
            continue
        if "ImageSets" in path:  # Pascal VOC's lists of which pictures show which class
            continue
        table = None
        try:
            if formats.has_suffix(path[-1], UNREAD):
                raise DataError(f"{file.name} is in a format that budwood does not read.")
            table = open_table(file, search.columns, labelled=True)
            has_objects = "bbox" in table.header
            are_ours = {"score", "unknown"} <= set(table.header)  # predictions
            if not (are_ours or has_objects or has_boxes(table.header)):
                tables[file.name] = entries_of(table, search.locator(path), search)
        except DataError as error:
            if isinstance(error.__cause__, UnicodeError | LookupError) and _lists(file, search):
                return Claim(file.name, str(error))  # whatever other tables there are
            if _sorts_images(table, search) if table else _may_be_labels(file, search):
                doubts.append(Claim(file.name, str(error)))
            elif not path[-1].endswith(".txt"):
                search.passed_over.append(str(error))
    return search.claim(listed(tables), _merged(tables)) if tables else next(iter(doubts), None)


def entries_of(table: Table, locator: Locator, search: Search) -> list[Entry]:
    """A row's split is in its column, or else in the table's name or its folder's."""
    entries = list(Manifest(table, search.columns, locator, labelled=True).entries())
    if not any(entry.file for entry in entries):
        fault = ""
        try:
            for entry in entries[:1]:
                entry.sample.fetch()
        except DataError as error:
            fault = f" Of its first row: {error}."
        raise DataError(f"{table.name} names no image that is here.{fault}")
    if any(is_split(entry.split or "") for entry in entries):
        return [replace(e, split=locator.split or "train") if e.split == "" else e for e in entries]
    return [replace(entry, split=locator.split or "") for entry in entries]


def _merged(tables: dict[str, list[Entry]]) -> list[Entry]:
    """An export is often saved in two formats, or both whole and by split."""
    merged: list[Entry] = []
    earlier: dict[str | None, Entry] = {}
    taken: set[tuple[str | None, str | None]] = set()
    filled = [entries for entries in tables.values() if any(e.sample.label for e in entries)]
    for entries in sorted(filled or tables.values(), key=lambda entries: not entries[0].split):
        for entry in entries:
            other = earlier.get(entry.file or "")
            if other and other.sample.label != entry.sample.label:
                raise DataError(
                    f"Two tables disagree, at {other.sample.name} and at {entry.sample.name}. "
                    "Choose with --labels FILE."
                )
            if not other or (entry.split and (entry.file, entry.split) not in taken):
                merged.append(entry)
        earlier |= {entry.file: entry for entry in entries}
        taken |= {(entry.file, entry.split) for entry in entries}
    return merged


def _sorts_images(table: Table, search: Search) -> bool:
    """Whether a table lists the images, and puts them in groups that the folders do not name."""
    width, free = len(table.header), set(open_columns(search.columns, table.header))
    rows = [table.header, *(row.cells for row in islice(table.rows(), MOST_ROWS))]

    def is_image(at: int, cell: str) -> bool:
        name = re.split(r"[/\\]", cell)[-1]  # Any log has numbers in it.
        return name in search.names and not (name.isdigit() and (at in free or at > 0))

    rows = [list(map(str, cells)) for cells in rows if len(cells) == width]
    rows = [cells for cells in rows if any(map(is_image, range(width), cells))]
    columns = {at: set(values) for at, values in enumerate(zip(*rows, strict=True))}
    columns.pop(find_folder(table.header), None)  # type: ignore[arg-type]
    if any(map(set(search.by_folder.values()).issuperset, columns.values())):
        return False
    groups = (
        len(values)
        for at, values in columns.items()
        if at in free and not any(is_image(at, value) for value in values)
    )
    return any(min(2, len(rows)) <= count <= len(rows) / 2 + 1 for count in groups)


def _may_be_labels(file: File, search: Search) -> bool:
    """Of a file that is no table. One that is called labels is, unless it repeats the folders."""
    is_called = bool(CALLED_LABELS.search(file.name))
    if formats.has_suffix(file.name, (*UNREAD, *formats.WORKBOOKS, *formats.PARQUET)):
        return is_called
    if not (is_called or search.has_no_classes) or not _lists(file, search):
        return False
    return search.has_no_classes or not set(search.by_folder.values()) <= _cells(file)


def _lists(file: File, search: Search) -> bool:
    names = {re.split(r"[/\\]", cell)[-1] for cell in _cells(file)} & search.names
    return search.has_no_classes or not all(map(str.isdigit, names)) if names else False


def _cells(file: File) -> set[str]:
    """Enough of its start to tell what a file is about, whatever its format."""
    with suppress(DataError):
        text = file.read()[:1_000_000].replace(b"\0", b"").decode(errors="ignore")
        return {cell.strip() for cell in re.split(r"""[\r\n,;\t"<>]""", text)}
    return set()
