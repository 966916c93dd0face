"""The one path for every table: its rows, where its images are, and its split column."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from budwood.data.columns import Columns, class_columns, find_label, find_path, find_split
from budwood.data.labels import cell_label, one_hot_label
from budwood.data.references import Locator, reference_in
from budwood.data.samples import Sample, Source
from budwood.data.splits import SplitRequest, is_split, split_note, standard
from budwood.data.text import refuse_garbled
from budwood.data.tree import File
from budwood.errors import DataError
from budwood.wording import counted

TOP_ROWS = 100  # How far down a table is looked at, to learn its layout.


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    cells: Sequence[Any]
    fault: str | None = None


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: Callable[[], Iterator[Row]]
    unit: str = "row"
    guessed_encoding: str | None = None
    count: int | None = None  # Parquet knows it without reading the rows.
    class_names: Sequence[object] | None = None  # that integer labels stand for


class Manifest:
    """A table whose columns have been told apart, and whose images can be found."""

    def __init__(self, table: Table, columns: Columns, locator: Locator, *, labelled: bool) -> None:
        self.table, self.labelled = table, labelled
        header, top = table.header, [row.cells for row in islice(table.rows(), TOP_ROWS)]
        self.path_at = find_path(columns, header, table.name)
        self.split_at = find_split(columns, header)
        self.class_columns = class_columns(columns, [header, *top])
        is_plain = labelled and not self.class_columns
        self.label_at = find_label(columns, header, table.name) if is_plain else None
        if self.split_at is None and is_plain:
            self.split_at = self._column_of_splits(top)
        locator = locator if columns.images is None else Locator.named(columns.images)
        paths = (cells[self.path_at] for cells in top if len(cells) == len(header))
        self.locator = locator.suited_to(list(filter(None, map(reference_in, paths))))
        if table.guessed_encoding:
            labels = (sample.label or "" for sample in map(self.sample, table.rows()))
            refuse_garbled(labels, table.guessed_encoding, table.name)

    def source(self, split: str | None) -> Source:
        """The rows of one split, or all. A broken row is in every split, to be reported."""

        def rows() -> Iterator[Row]:
            return (r for r in self.table.rows() if not split or self.split_of(r) in (split, None))

        count = None if split else self.table.count
        count = sum(1 for _ in rows()) if count is None else count
        return Source(lambda: map(self.sample, rows()), count, self.notes())

    def notes(self) -> list[str]:
        guess = self.table.guessed_encoding
        return [f"Read {self.table.name} as {guess}."] if guess else []

    def splits(self) -> set[str]:
        """Rows that are assigned to none are for training, where the others name splits."""
        if self.split_at is None:
            return set()
        names = {self._assigned(row) for row in self.table.rows()} - {None}
        named = {standard(name) for name in names if name}
        return named | {"train"} if "" in names and any(map(is_split, named)) else named

    def split_of(self, row: Row) -> str | None:
        name = self._assigned(row)
        return None if name is None else standard(name or "train")

    def file_of(self, row: Row) -> File:
        if fault := self._fault(row):
            raise DataError(fault)
        return self.locator.find(reference_in(row.cells[self.path_at]) or "")

    def sample(self, row: Row) -> Sample:
        name = f"{self.table.name} {self.table.unit} {row.number}"
        if fault := self._fault(row):
            return Sample.bad(name, fault)
        cell = row.cells[self.path_at]
        reference = reference_in(cell)
        names_files = self.table.count is None  # A Parquet row goes by its number alone.
        name = f"{name}: {reference}" if reference and names_files else name
        try:
            if reference is not None and names_files and not self.labelled:
                file = self.file_of(row)  # A prediction names a file that can be opened.
                return Sample(file.name, None, file.fetch)
            return Sample(name, self._label(row), partial(self._content, row))
        except DataError as error:
            return Sample.bad(name, str(error))

    def _column_of_splits(self, top: Sequence[Sequence[Any]]) -> int | None:
        """Whatever it is called, one that holds nothing but the names of several splits."""
        width = len(self.table.header)

        def names(at: int, rows: Iterable[Sequence[Any]]) -> set[str]:
            return {standard(str(cells[at]).strip()) for cells in rows if len(cells) == width}

        for at in range(width):
            if at not in (self.path_at, self.label_at) and all(map(is_split, names(at, top))):
                found = names(at, (row.cells for row in self.table.rows()))
                if len(found) > 1 and all(map(is_split, found)):
                    return at
        return None

    def _assigned(self, row: Row) -> str | None:
        if self.split_at is None or self._fault(row):
            return None
        name = str(row.cells[self.split_at]).strip()
        return "" if name.casefold() in ("none", "unassigned") else name

    def _label(self, row: Row) -> str | None:
        if not self.labelled:
            return None
        if self.label_at is not None:
            return cell_label(row.cells[self.label_at], self.table.class_names)
        return one_hot_label({self.table.header[at]: row.cells[at] for at in self.class_columns})

    def _content(self, row: Row) -> object:
        cell = row.cells[self.path_at]
        if reference_in(cell) is not None:
            return self.file_of(row).fetch()
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if content is None:
            raise DataError("the image is null")
        return content

    def _fault(self, row: Row) -> str | None:
        expected = len(self.table.header)
        if row.fault or len(row.cells) == expected:
            return row.fault
        return f"it has {counted(len(row.cells), 'field')}, and the header has {expected}"


def read_manifests(manifests: list[Manifest], request: SplitRequest | None) -> Source:
    splits = sorted({split for manifest in manifests for split in manifest.splits()})
    split = request.choose_if_split(splits, manifests[0].table.name) if request else None
    source = Source.joined([manifest.source(split) for manifest in manifests])
    if split:
        return replace(source, notes=[*source.notes, split_note(split, splits)], split=split)
    return source
