"""Reads a Parquet file a few rows at a time, and only the row groups that hold wanted ones."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from budwood.data import limits
from budwood.data.listing import File
from budwood.data.samples import Located, Positions, Sample
from budwood.data.tables.columns import Columns, find_label, find_path, find_split, is_header
from budwood.data.tables.table import OBJECTS, Row, Table
from budwood.errors import DataError
from budwood.wording import cause

BATCH_BYTES = 4_000_000
BATCH_ROWS = 256
ROW_BYTES = 100  # the least that a row costs once it is read, though it may be stored in none
TEXT = (pa.string(), pa.large_string(), pa.string_view())
BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


@dataclass(frozen=True)
class ParquetRows:
    """Some rows and columns of a file. A call reads them."""

    file: File
    header: list[str]
    batch_rows: int
    places: range | Positions  # from 0

    def __call__(self) -> Iterator[Row]:
        places, stop = self.places, 0
        with _reading(self.file) as parquet:
            for group in range(parquet.num_row_groups):
                start, stop = stop, stop + parquet.metadata.row_group(group).num_rows
                if len(own := places[bisect_left(places, start) : bisect_left(places, stop)]):
                    yield from self._of_group(parquet, group, start, own)

    def at(self, positions: Positions) -> Self:
        places = self.places
        own = places.start + positions if isinstance(places, range) else places[positions]
        return replace(self, places=own)

    def _of_group(
        self, parquet: pq.ParquetFile, group: int, start: int, places: range | Positions
    ) -> Iterator[Row]:
        for batch in parquet.iter_batches(self.batch_rows, [group], self.header, use_threads=False):
            taken = bisect_left(places, start + len(batch))
            own, places = list(map(int, places[:taken])), places[taken:]
            records = batch.slice(own[0] - start, own[-1] - own[0] + 1).to_pylist() if own else []
            for place in own:
                yield Row(place + 1, [records[place - own[0]][column] for column in self.header])
            if not len(places):
                return
            start += len(batch)


@dataclass(frozen=True)
class ParquetImages(Located):
    """Rows of a file on disk, which hold their images."""

    rows: ParquetRows
    sample_of: Callable[[Row], Sample]
    name_of: Callable[[int], str]

    def __len__(self) -> int:
        return len(self.rows.places)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.sample_of, self.rows())

    def at(self, positions: Positions) -> Located:
        return replace(self, rows=self.rows.at(positions))

    def name(self, position: int) -> str:
        return self.name_of(int(self.rows.places[position]) + 1)

    def files(self) -> list[str]:
        return [str(self.rows.file.fetch())]


def parquet_table(file: File, columns: Columns, *, labelled: bool) -> Table:
    """Only the columns that will be used are read."""
    name = file.name
    with _reading(file) as parquet:
        schema, count = parquet.schema_arrow, parquet.metadata.num_rows
        batch_rows = _batch_rows(parquet, name)
        limits.unpacked(file.size()).check(count * ROW_BYTES, name)
    header = [_image_column(schema.field(find_path(columns, schema.names, name)), name)]
    names = None
    if labelled:
        if _has_objects(schema) and not is_header(columns, schema.names, labelled=True):
            header.append(OBJECTS)
        else:
            label = schema.field(find_label(columns, schema.names, name))
            header.append(_label_column(label, name))
        names = _class_names(schema, header[1], name)
        if (split_at := find_split(columns, schema.names)) is not None:
            header.append(schema.names[split_at])

    if isinstance(path := file.fetch(), Path):  # A cluster's workers are in other folders.
        file = File(name, partial(Path, path.absolute()))
    rows = ParquetRows(file, header, batch_rows, range(count))
    return Table(name, header, rows, count=count, class_names=names)


def holds_images(file: File, columns: Columns) -> bool:
    """Whether it has images in it, and not just their paths or other data."""
    with _reading(file) as parquet:
        schema = parquet.schema_arrow
    if not is_header(columns, schema.names, labelled=False):
        return False
    return not _is_text_or_integer(schema.field(find_path(columns, schema.names, file.name)).type)


@contextmanager
def _reading(file: File) -> Iterator[pq.ParquetFile]:
    content = file.fetch()
    source = pa.BufferReader(content) if isinstance(content, bytes) else content
    try:
        # By default pyarrow reads whole row groups ahead, and keeps them until the file is closed.
        # It also ignores the checksums that a file may have.
        with pq.ParquetFile(
            source, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
        ) as parquet:
            yield parquet
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"{file.name} is damaged or not a Parquet file: {cause(error)}") from error


def _batch_rows(file: pq.ParquetFile, path: str) -> int:
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    for group in groups:
        limits.ROW_BYTES.check(group.total_byte_size // max(group.num_rows, 1), path)
    size = sum(group.total_byte_size for group in groups)
    return max(1, min(BATCH_ROWS, BATCH_BYTES * file.metadata.num_rows // max(size, 1)))


def _has_objects(schema: pa.Schema) -> bool:
    return OBJECTS in schema.names and "bbox:" in str(schema.field(OBJECTS).type)


def _image_column(column: pa.Field, path: str) -> str:
    kind = _plain(column.type)
    is_record = pa.types.is_struct(kind) and {"bytes", "path"} & {part.name for part in kind}
    is_bytes = kind in BYTES or pa.types.is_fixed_size_binary(kind)
    if not (is_record or is_bytes or _is_text_or_integer(kind)):
        raise DataError(
            f"The column '{column.name}' of {path} holds {kind}. "
            "Images must be bytes, paths or bytes/path records."
        )
    return column.name


def _label_column(column: pa.Field, path: str) -> str:
    kind = _plain(column.type)
    if not _is_text_or_integer(kind):
        raise DataError(
            f"The column '{column.name}' of {path} holds {kind}. Labels must be text or integers."
        )
    return column.name


def _is_text_or_integer(kind: pa.DataType) -> bool:
    return _plain(kind) in TEXT or pa.types.is_integer(_plain(kind))


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _class_names(schema: pa.Schema, column: str, path: str) -> list[object] | None:
    """The names that Hugging Face's `datasets` stores for a column of integer labels."""
    try:
        stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        names = _names_in(stored.get("info", {}).get("features", {}).get(column, {}))
    except (ValueError, AttributeError) as error:
        raise DataError(f"The class names stored in {path} are damaged: {error}") from error
    return names if isinstance(names, list) else None


def _names_in(feature: Any) -> object:
    """Those of boxes lie deeper, in a way that has changed between its releases."""
    if isinstance(feature, list):
        feature = dict(enumerate(feature))
    if not isinstance(feature, dict):
        return None
    return feature.get("names") or next(filter(None, map(_names_in, feature.values())), None)
