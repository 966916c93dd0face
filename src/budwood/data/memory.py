"""Reads what a Python caller holds: sequences, arrays, tensors, tables and data sets."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import starmap
from typing import Any

import pyarrow as pa
from PIL import Image

from budwood.data.images.arrays import is_array, is_batch
from budwood.data.labels import class_name
from budwood.data.samples import Sample, Source
from budwood.data.tables.columns import Columns, find_label, find_path
from budwood.data.tables.table import Row, Table
from budwood.errors import DataError
from budwood.wording import cause, counted


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_one_image(value: object) -> bool:
    if is_array(value):
        return not is_batch(value)
    return is_path(value) or isinstance(value, bytes | bytearray | memoryview | Image.Image)


def is_table(value: object) -> bool:
    """A table of pandas, Arrow or Polars, none of which need be installed."""
    is_frame = hasattr(value, "itertuples") or hasattr(value, "__arrow_c_stream__")
    return is_frame and hasattr(value, "columns")


def table_of(frame: Any) -> Table:
    if hasattr(frame, "itertuples"):  # pandas, whose cells may be images that Arrow cannot hold
        frame = frame.reset_index() if any(frame.index.names) else frame
        frame = frame.astype(object).where(frame.notna(), None)
        return _table(frame.columns, partial(frame.itertuples, index=False, name=None))
    arrow = pa.table(frame)

    def records() -> Iterator[Any]:
        for batch in arrow.to_batches(max_chunksize=256):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    return _table(arrow.column_names, records)


def _table(header: Iterable[object], records: Callable[[], Iterator[Any]]) -> Table:
    return Table("the table", list(map(str, header)), lambda: starmap(Row, enumerate(records(), 1)))


def read_with_labels(images: Any, labels: Any) -> Source:
    if isinstance(labels, str | bytes) or (is_one_image(images) and not is_array(images)):
        raise DataError("Give a sequence of images and a sequence of labels, even for one image.")
    images, labels = indexable(images), indexable(labels)
    if len(images) != len(labels):
        raise DataError(
            f"Each image needs one label, but {counted(len(images), 'image')} "
            f"came with {counted(len(labels), 'label')}."
        )
    return _source(len(images), lambda i: (images[i], class_name(_plain(labels[i]))))


def read_pairs(pairs: Any, columns: Columns) -> Source:
    unlabelled = DataError("These images have no labels. Give `labels`, or (image, label) pairs.")
    if is_array(pairs) or is_one_image(pairs):
        raise unlabelled
    names = _class_names(pairs)
    pairs = indexable(pairs)
    if isinstance(pairs, list | tuple) and pairs and is_one_image(pairs[0]):
        raise unlabelled

    def pair(index: int) -> tuple[object, str]:
        item = pairs[index]
        if isinstance(item, Mapping):
            item = image_of(item, columns), _cell(item, partial(find_label, columns))
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise DataError("the item is not an (image, label) pair")
        return item[0], class_name(_plain(item[1]), names)

    return _source(len(pairs), pair)


def read_images(images: Any, columns: Columns) -> Source:
    return _source(len(images), lambda index: (image_of(images[index], columns), None))


def image_of(item: Any, columns: Columns) -> object:
    """The image in a data set's item, which may also hold a label."""
    if isinstance(item, Mapping):
        return _cell(item, partial(find_path, columns))
    return item[0] if isinstance(item, tuple | list) and item else item


def sample_of(image: object, label: str | None, index: int) -> Sample:
    return Sample.of(str(image) if is_path(image) else f"image {index + 1}", label, image)


def indexable(values: Any) -> Any:
    """`values` with a length and positions. Only what has none is read into a list."""
    if isinstance(values, Mapping) or getattr(values, "ndim", None) == 0 or hasattr(values, "read"):
        raise DataError(f"Expected a sequence or a data set, not a {type(values).__name__}.")
    if hasattr(values, "iloc"):  # Indexing a pandas series goes by its keys, not by position.
        return values.to_numpy()
    # torch's IterableDataset inherits a __getitem__ that only raises.
    streams = any(kind.__name__ == "IterableDataset" for kind in type(values).__mro__)
    if hasattr(values, "__len__") and hasattr(values, "__getitem__") and not streams:
        return values
    if not isinstance(values, Iterable):
        raise DataError(f"Expected a sequence or a data set, not a {type(values).__name__}.")
    return list(values)


def _source(count: int, item: Callable[[int], tuple[object, str | None]]) -> Source:
    def samples() -> Iterator[Sample]:
        for index in range(count):
            try:
                image, label = item(index)
            except Exception as error:  # A data set runs the caller's code to load an image.
                yield Sample.bad(f"image {index + 1}", cause(error))
            else:
                yield sample_of(image, label, index)

    return Source(samples, count)


def _class_names(data_set: Any) -> Any:
    if not hasattr(data_set, "classes") and hasattr(data_set, "dataset"):  # torch's Subset.
        return _class_names(data_set.dataset)
    return _plain(getattr(data_set, "classes", None))


def _cell(row: Mapping[str, object], find: Callable[[list[str], str], int]) -> object:
    keys = list(row)
    return row[keys[find(keys, "the item")]]


def _plain(value: Any) -> Any:
    """numpy's and torch's values as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value
