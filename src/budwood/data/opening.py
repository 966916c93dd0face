"""Chooses the reader for an input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from budwood.data import formats, layout, memory, shards
from budwood.data.archives import _tree, is_archive, list_archive
from budwood.data.columns import Columns
from budwood.data.label_files import read_tree
from budwood.data.parquet import holds_images
from budwood.data.references import Locator
from budwood.data.samples import Sample, Source
from budwood.data.splits import Purpose, SplitRequest, split_in
from budwood.data.table_files import open_table
from budwood.data.tables import Manifest, read_manifests
from budwood.data.tree import File, Tree, list_folder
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
    if memory.is_table(data) and labels is None:
        return _not_empty(_frame(data, request, columns), "the table")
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


def label_paths(
    paths: Sequence[str], *, into: str | None = None, contents: Mapping[str, bytes] | None = None
) -> tuple[list[str | None], list[str]]:
    """The class that `learn` would give each dropped file, or None, and the notes."""
    top = "class/" if into else ""
    entries = [(top + p, lambda p=p: (contents or {}).get(p, p.encode())) for p in paths]
    tree = _tree(Path("the drop"), entries)  # type: ignore[arg-type]
    if into:
        source = layout.unlabelled_images(tree)
    else:
        source = read_tree(tree, SplitRequest("learn"), FROM_HEADER)
    labels = {sample.fetch(): into or sample.label for sample in source if into or sample.label}
    return [labels.get(path.encode()) for path in paths], source.notes


def open_unlabelled(inputs: Any, *, columns: Columns = FROM_HEADER) -> Source:
    """Images to predict. In a list of inputs, one that cannot be opened is a bad sample."""
    if memory.is_table(inputs):
        return _not_empty(_frame(inputs, None, columns), "the table")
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
        return _labelled_shards(tree, request, columns) or read_tree(tree, request, columns)
    if is_archive(path):
        return read_tree(list_archive(path, columns.encoding), request, columns)
    if formats.has_suffix(path, formats.TABLES):
        return _tables([path], request, columns, labelled=True)
    if kind := formats.unread_format(path):
        raise DataError(f"{path}: {formats.not_read(kind)}.")
    raise DataError(
        f"{path} is not labelled data. Give a folder, zip or tar of class folders, "
        "or a table that lists the images: CSV, TSV, Excel, JSON or Parquet."
    )


def _labelled_shards(tree: Tree, request: SplitRequest, columns: Columns) -> Source | None:
    def tables(paths: list[Path], request: SplitRequest | None) -> Source:
        return _tables(paths, request, columns, labelled=True)

    def tars(paths: list[Path], inner: SplitRequest | None) -> Source:
        inner = inner or SplitRequest(request.purpose)
        return Source.joined([_labelled_path(path, inner, columns) for path in paths])

    folder, found = Path(tree.name), shards.find_shards(tree, formats.PARQUET)
    if not any(tree.all_images()):
        if found:
            return shards.read_split(folder, found, request, tables)
        found = shards.find_shards(tree, formats.TARS)
        return shards.read_split(folder, found, request, tars) if found else None
    found = [shard for shard in found if holds_images(File.at(folder / shard), columns)]
    if shards.has_splits(found) or (found and not tree.filled_folders()):
        source = shards.read_split(folder, found, request, tables)
        note = f"Read the Parquet files in {folder}, not its folders of images."
        return replace(source, notes=[*source.notes, note])
    return None


def _unlabelled_path(given: Any, columns: Columns) -> Source:
    path = _existing(given)
    if path.is_dir():
        tree = list_folder(path)
        found = shards.find_shards(tree, formats.PARQUET + formats.TARS)
        if found and not any(tree.all_images()):
            return Source.joined([_unlabelled_path(path / shard, columns) for shard in found])
        return layout.unlabelled_images(tree)
    if is_archive(path):
        return layout.unlabelled_images(list_archive(path, columns.encoding))
    if formats.has_suffix(path, formats.TABLES):
        return _tables([path], None, columns, labelled=False)
    return Source.of(Sample.of(str(given), None, path))


def _tables(
    paths: list[Path], request: SplitRequest | None, columns: Columns, *, labelled: bool
) -> Source:
    def manifest(path: Path) -> Manifest:
        table = open_table(File.at(path), columns, labelled=labelled)
        locator = Locator.under(path.parent, split=split_in([path.name]))
        return Manifest(table, columns, locator, labelled=labelled)

    return read_manifests(list(map(manifest, paths)), request)


def _frame(frame: Any, request: SplitRequest | None, columns: Columns) -> Source:
    """Its paths start at the current folder, which is too wide to search."""
    table, here = memory.table_of(frame), Locator(Path(), None)
    return read_manifests([Manifest(table, columns, here, labelled=bool(request))], request)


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
