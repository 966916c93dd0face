"""Reads a Parquet file from start to end, a few rows at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from budwood.data import limits
from budwood.data.columns import Columns, find_label, find_path, is_header
from budwood.data.labels import class_name
from budwood.data.references import locate
from budwood.data.samples import Sample, Source
from budwood.errors import DataError
from budwood.wording import cause

BATCH_BYTES = 4_000_000
BATCH_ROWS = 256
TEXT = (pa.string(), pa.large_string(), pa.string_view())
BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


def read_parquet(path: Path, columns: Columns, *, labelled: bool) -> Source:
    with _reading(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        batch_rows = _batch_rows(file, path)
    image = _image_column(schema.field(find_path(columns, schema.names, path)), path)
    label, names = None, None
    if labelled:
        label = _label_column(schema.field(find_label(columns, schema.names, path)), path)
        names = _class_names(schema, label, path)

    def rows() -> Iterator[dict[str, Any]]:
        wanted = [image] if label is None else [image, label]
        with _reading(path) as file:
            for batch in file.iter_batches(batch_rows, columns=wanted, use_threads=False):
                yield from batch.to_pylist()

    def samples() -> Iterator[Sample]:
        for number, row in enumerate(rows(), start=1):
            name = f"{path} row {number}"
            try:
                taught = None if label is None else class_name(row[label], names)
            except DataError as error:
                yield Sample.bad(name, str(error))
            else:
                yield Sample(name, taught, partial(_content, row[image], path.parent))

    return Source(samples, count)


def lists_images(path: Path, columns: Columns) -> bool:
    with _reading(path) as file:
        return is_header(columns, file.schema_arrow.names, labelled=False)


@contextmanager
def _reading(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # By default pyarrow reads whole row groups ahead, and keeps them until the file is closed.
        # It also ignores the checksums that a file may have.
        with pq.ParquetFile(
            path, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"{path} is damaged or not a Parquet file: {cause(error)}") from error


def _batch_rows(file: pq.ParquetFile, path: Path) -> int:
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    for group in groups:
        limits.ROW_BYTES.check(group.total_byte_size // max(group.num_rows, 1), str(path))
    size = sum(group.total_byte_size for group in groups)
    return max(1, min(BATCH_ROWS, BATCH_BYTES * file.metadata.num_rows // max(size, 1)))


def _image_column(column: pa.Field, path: Path) -> str:
    kind = _plain(column.type)
    is_record = pa.types.is_struct(kind) and {"bytes", "path"} & {part.name for part in kind}
    if not (is_record or kind in TEXT + BYTES or pa.types.is_fixed_size_binary(kind)):
        raise DataError(
            f"The column '{column.name}' of {path} holds {kind}. "
            "Images must be bytes, paths or bytes/path records."
        )
    return column.name


def _label_column(column: pa.Field, path: Path) -> str:
    kind = _plain(column.type)
    if not (kind in TEXT or pa.types.is_integer(kind)):
        raise DataError(
            f"The column '{column.name}' of {path} holds {kind}. Labels must be text or integers."
        )
    return column.name


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _class_names(schema: pa.Schema, column: str, path: Path) -> list[object] | None:
    """The names that Hugging Face's `datasets` stores for a column of integer labels."""
    try:
        stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        names = stored.get("info", {}).get("features", {}).get(column, {}).get("names")
    except (ValueError, AttributeError) as error:
        raise DataError(f"The class names stored in {path} are damaged: {error}") from error
    return names if isinstance(names, list) else None


def _content(cell: object, folder: Path) -> object:
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if cell is None:
        raise DataError("the image is null")
    return locate(cell.strip(), folder) if isinstance(cell, str) else cell
