"""The one path for every table: its rows, where its images are, and their splits."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from budwood.data.boxes import of_objects
from budwood.data.frames import subjects_of
from budwood.data.labels import cell_label, one_hot_label
from budwood.data.listing import File
from budwood.data.samples import Positions, Sample, Source
from budwood.data.splits import SplitRequest, is_split, split_in, standard
from budwood.data.tables import columns as named
from budwood.data.tables.columns import Columns
from budwood.data.tables.parquet import ParquetImages, ParquetRows
from budwood.data.tables.references import Locator, reference_in
from budwood.data.tables.table import OBJECTS, Row, Table
from budwood.errors import DataError, OutOfReachError
from budwood.wording import counted


@dataclass(frozen=True, slots=True)
class Entry:
    """A row's sample, with the key of the file that it names."""

    sample: Sample
    file: str | None
    split: str | None = ""  # Empty if none is given, and None if the row is too broken to say.

    def labelled(self, label: str | None) -> "Entry":
        return replace(self, sample=replace(self.sample, label=label or self.sample.label))


class Manifest:
    """A table whose columns have been told apart, and whose images can be found."""

    def __init__(self, table: Table, columns: Columns, locator: Locator, *, labelled: bool) -> None:
        self.table, self.labelled = table, labelled
        header, top = table.header, table.top()
        where = f"{table.name} {table.unit} {table.header_row}" if table.header_row else table.name
        self.path_at = named.find_path(columns, header, where)
        self.class_columns = named.class_columns(columns, [header, *top])
        self.has_boxes = labelled and table.count is not None and header[1] == OBJECTS
        is_plain = labelled and not self.class_columns and not self.has_boxes
        self.label_at = named.find_label(columns, header, where) if is_plain else None
        self.split_at = named.find_split(columns, header)
        if self.split_at is None and is_plain:
            self.split_at = self._column_of_splits(top)
        locator = locator if columns.images is None else Locator.named(columns.images)
        locator = replace(locator, is_served=named.is_label_studio(header))
        # A column of folders, as Timelapse writes, counts if the paths hold with it.
        for self.folder_at in named.find_folder(header), None:
            references = list(filter(None, map(self._reference, top)))
            self.locator = locator.suited_to(references)
            if self.folder_at is not None and any(map(self._key, references)):
                break
        self.holds_images = not references

    def __getstate__(self) -> dict[str, Any]:
        """On another machine it reads only the images that its rows hold."""
        return vars(self) | {"locator": None}

    def source(self, positions: Positions | None = None) -> Source:
        """Of all its rows, or of these of a Parquet file."""
        rows = self.table.rows
        if not isinstance(rows, ParquetRows):
            return Source(lambda: map(self._sample, rows()), sum(1 for _ in rows()))
        own = rows if positions is None else rows.at(positions)
        images = ParquetImages(own, self._sample, self.table.name_of)
        is_located = self.holds_images and isinstance(rows.file.fetch(), Path)
        return Source(images.__iter__, len(images), located=images if is_located else None)

    def splits(self) -> list[str]:
        """Of a Parquet file's rows, from that column alone."""
        rows = self.table.rows
        assert isinstance(rows, ParquetRows)
        if self.split_at is None:
            return [""] * len(rows.places)
        cells = replace(rows, header=[rows.header[self.split_at]])()
        return [_split_named(str(row.cells[0])) for row in cells]

    def entries(self) -> Iterator[Entry]:
        for row in self.table.rows():
            if self._fault(row):
                yield Entry(self._sample(row), None, None)
            else:
                split = self._split(row.cells)
                yield Entry(self._sample(row), self._key(self._reference(row.cells), split), split)

    def _sample(self, row: Row) -> Sample:
        name = self.table.name_of(row.number)
        if fault := self._fault(row):
            return Sample.bad(name, fault)
        reference = self._reference(row.cells)
        names_files = self.table.count is None  # A Parquet row goes by its number alone.
        name = f"{name}: {reference}" if reference and names_files else name
        try:
            if reference is not None and names_files and not self.labelled:
                file = self._file(row)  # A prediction names a file that can be opened.
                return Sample(file.name, None, file.fetch)
            if self.has_boxes:
                boxes = of_objects(row.cells[1], self.table.class_names)
                return Sample(name, None, partial(self._content, row), boxes)
            return Sample(name, self._label(row), partial(self._content, row))
        except DataError as error:
            return Sample.bad(name, str(error))

    def _reference(self, cells: Sequence[Any]) -> str | None:
        reference = reference_in(cells[self.path_at])
        folder = self.folder_at is not None and cells[self.folder_at]
        return f"{folder}/{reference}" if folder and reference else reference

    def _file(self, row: Row) -> File:
        if self.locator is None:
            raise OutOfReachError(f"{self.table.name_of(row.number)} names another file")
        return self.locator.find(self._reference(row.cells) or "", self._split(row.cells))

    def _key(self, reference: str | None, split: str = "") -> str | None:
        with suppress(DataError):  # Its sample says so.
            return self.locator.find(reference or "", split).key
        return None

    def _split(self, cells: Sequence[Any]) -> str:
        return "" if self.split_at is None else _split_named(str(cells[self.split_at]))

    def _column_of_splits(self, top: Sequence[Sequence[Any]]) -> int | None:
        """Whatever it is called, one that holds nothing but the names of several splits."""
        others = set(range(len(self.table.header))) - {self.path_at, self.label_at}
        names: dict[int, set[str]] = {
            at: set() for at in sorted(others) if all(is_split(str(cells[at])) for cells in top)
        }
        for row in self.table.rows() if names else ():
            for at in () if self._fault(row) else names:
                names[at].add(standard(str(row.cells[at])))
        return next((at for at, n in names.items() if len(n) > 1 and all(map(is_split, n))), None)

    def _label(self, row: Row) -> str | None:
        if not self.labelled:
            return None
        if self.label_at is not None:
            return cell_label(row.cells[self.label_at], self.table.class_names)
        return one_hot_label({self.table.header[at]: row.cells[at] for at in self.class_columns})

    def _content(self, row: Row) -> object:
        cell = row.cells[self.path_at]
        if reference_in(cell) is not None:
            return self._file(row).fetch()
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if content is None:
            raise DataError("the image is null")
        return content

    def _fault(self, row: Row) -> str | None:
        expected = len(self.table.header)
        if row.fault or len(row.cells) == expected:
            return row.fault
        return f"it has {counted(len(row.cells), 'field')}, and the header has {expected}"


@lru_cache
def _split_named(cell: str) -> str:
    name = standard(cell.strip())
    return "" if name in ("none", "unassigned") else name


def read_manifests(manifests: list[Manifest], request: SplitRequest | None) -> Source:
    """Without a request, every row is read."""
    source = _rows_of(manifests, request)
    return subjects_of(source) if any(each.has_boxes for each in manifests) else source


def _rows_of(manifests: list[Manifest], request: SplitRequest | None) -> Source:
    where = manifests[0].table.name
    if request and manifests[0].table.count is None:
        entries = [entry for manifest in manifests for entry in manifest.entries()]
        has_column = any(entry.split for entry in entries)
        return read_split((entries if has_column else placed(entries)).__iter__, request, where)
    if request and any(manifest.split_at is not None for manifest in manifests):
        splits = [manifest.splits() for manifest in manifests]

        def rows_in(wanted: Container[str | None]) -> Source:
            chosen = (np.flatnonzero([name in wanted for name in own]) for own in splits)
            return Source.joined([*map(Manifest.source, manifests, chosen)])

        return _chosen_split(set().union(*splits), rows_in, request, where)
    if request:
        request.accept_whole(where)
    return Source.joined([manifest.source() for manifest in manifests])


def placed(entries: list[Entry]) -> list[Entry]:
    """Rows without a split take their folder's. Beside training images, the rest are 'other'."""
    paths = [re.split(r"[/\\]|: ", entry.file or "")[:-1] for entry in entries]
    levels = zip(*filter(None, paths), strict=False)
    shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))
    homes = [
        split_in([folder for folder in path[shared:] if folder != entry.sample.label])
        for path, entry in zip(paths, entries, strict=True)
    ]
    given = {entry.split for entry in entries if entry.split}
    if not given and len(set(homes) - {None}) < 2:
        return entries
    rest = "other" if "train" in given.union(homes) else ""
    return [
        replace(entry, split=(home or rest) if entry.file else None) if entry.split == "" else entry
        for entry, home in zip(entries, homes, strict=True)
    ]


def read_split(
    entries: Callable[[], Iterable[Entry]], request: SplitRequest, where: str, fewest: int = 2
) -> Source:
    counts = Counter(entry.split for entry in entries())

    def rows_in(wanted: Container[str | None]) -> Source:
        count = sum(counts[name] for name in counts if name in wanted)
        return Source(lambda: (e.sample for e in entries() if e.split in wanted), count)

    return _chosen_split(counts, rows_in, request, where, fewest)


def _chosen_split(
    names: Collection[str | None],
    rows_in: Callable[[Container[str | None]], Source],
    request: SplitRequest,
    where: str,
    fewest: int = 2,
) -> Source:
    """Rows in fewer splits, or in numbered folds, are read whole. A broken row is in each split."""
    splits = sorted({name or "train" for name in names if name is not None})
    has_splits = len(splits) >= fewest and any(is_split(name or "") for name in names)
    if not has_splits and not (request.name and any(names)):
        request.accept_whole(where)
        return rows_in(names)
    split = request.choose(splits, where)
    return rows_in({split, None, "" if split == "train" else None}).as_split(split, splits)
