"""Chooses the reader for an input."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from budwood.data import layout, manifests, memory, shards
from budwood.data.archives import list_archive
from budwood.data.columns import Columns
from budwood.data.folders import list_folder
from budwood.data.parquet import lists_images, read_parquet
from budwood.data.samples import Sample, Source
from budwood.data.splits import Purpose, SplitRequest
from budwood.errors import DataError
from budwood.paths import expanded
from budwood.wording import cause

FROM_HEADER = Columns()


def open_labelled(
    data: Any,
    labels: Any = None,
    *,
    purpose: Purpose,
    split: str | None = None,
    columns: Columns = FROM_HEADER,
) -> Source:
    """Images with their labels. Where the data has splits, `purpose` or `split` picks one."""
    request = SplitRequest(purpose, split)
    if memory.is_path(data) and labels is None:
        return _not_empty(_labelled_path(_existing(data), request, columns), data)
    request.accept_whole("The data")
    if labels is None:
        return _not_empty(memory.read_pairs(data, columns), "the data")
    return _not_empty(memory.read_with_labels(data, labels), "the data")


def other_split(data: Any, name: str, *, columns: Columns = FROM_HEADER) -> Source | None:
    """The split `name` of the same data, or None if it has no such split with labels."""
    try:
        return open_labelled(data, purpose="evaluate", split=name, columns=columns)
    except DataError:
        return None


def open_unlabelled(inputs: Any, *, columns: Columns = FROM_HEADER) -> Source:
    """Images to predict. In a list of inputs, one that cannot be opened is a bad sample."""
    is_one = memory.is_one_image(inputs)
    items = [inputs] if is_one else memory.indexable(inputs)
    if not isinstance(items, list | tuple):
        return _not_empty(memory.read_images(items, columns), "the data")
    sources = []
    for index, item in enumerate(items):
        try:
            if memory.is_path(item):
                sources.append(_not_empty(_unlabelled_path(item, columns), item))
            else:
                image = memory.image_of(item, columns)
                sources.append(Source.of(memory.sample_of(image, None, index)))
        except DataError as error:
            if is_one:
                raise
            name = memory.sample_of(item, None, index).name
            sources.append(Source.of(Sample.bad(name, str(error).removeprefix(f"{name} "))))
    return _not_empty(Source.joined(sources), "the data")


def _labelled_path(path: Path, request: SplitRequest, columns: Columns) -> Source:
    if path.is_dir():
        tree = list_folder(path)
        found = shards.find_shards(tree)
        if any(tree.all_images()):  # A table of scores may lie among the class folders.
            found = [shard for shard in found if lists_images(path / shard, columns)]
        if shards.has_splits(found) or (found and not tree.filled_folders()):
            source = shards.read_split(path, found, columns, request)
            if any(tree.all_images()):
                note = f"Read the Parquet files in {path}, not its folders of images."
                return replace(source, notes=[*source.notes, note])
            return source
        return layout.labelled_images(tree, request)
    if path.suffix.lower() == ".zip":
        return layout.labelled_images(list_archive(path), request, unwrap=True)
    request.accept_whole(path)
    if table := _table(path, columns, labelled=True):
        return table
    raise DataError(
        f"{path} is not labelled data. Give a folder or zip of class folders, "
        "a CSV or TSV manifest, or a Parquet file."
    )


def _unlabelled_path(given: Any, columns: Columns) -> Source:
    path = _existing(given)
    if path.is_dir():
        tree = list_folder(path)
        if any(tree.all_images()):
            return layout.unlabelled_images(tree)
        return shards.read_shards(path, shards.find_shards(tree), columns, labelled=False)
    if path.suffix.lower() == ".zip":
        return layout.unlabelled_images(list_archive(path))
    return _table(path, columns, labelled=False) or Source.of(Sample.of(str(given), None, path))


def _table(path: Path, columns: Columns, *, labelled: bool) -> Source | None:
    if path.suffix.lower() in manifests.SUFFIXES:
        return manifests.read_manifest(path, columns, labelled=labelled)
    if path.suffix.lower() in shards.SUFFIXES:
        return read_parquet(path, columns, labelled=labelled)
    return None


def _existing(given: Any) -> Path:
    if given == "":  # Path would take it for the current folder.
        raise DataError("The path is empty.")
    path = expanded(given)
    try:
        if not path.exists():
            problem = "is a broken link" if path.is_symlink() else "does not exist"
            raise DataError(f"{given} {problem}")
    except OSError as error:
        raise DataError(f"{given} cannot be read: {cause(error)}") from error
    if not (path.is_dir() or path.is_file()):
        raise DataError(f"{given} is not a regular file or a folder")
    return path


def _not_empty(source: Source, where: object) -> Source:
    if not source.count:
        raise DataError(" ".join([f"There are no images in {where}.", *source.notes]))
    return source
