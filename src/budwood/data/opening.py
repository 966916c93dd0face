"""Chooses the reader for an input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from budwood.data import formats, layouts, memory
from budwood.data.annotations import read_boxes
from budwood.data.archives import is_archive, listing_of
from budwood.data.formats import has_suffix
from budwood.data.frames import are_boxes, read_with_boxes, subjects_of
from budwood.data.layouts import class_folders, shards
from budwood.data.layouts.masks import without_masks
from budwood.data.listing import File, Listing
from budwood.data.samples import Sample, Source
from budwood.data.splits import Purpose, SplitRequest, split_in
from budwood.data.tables import open_table
from budwood.data.tables.columns import Columns
from budwood.data.tables.manifest import Entry, Manifest, placed, read_manifests, read_split
from budwood.data.tables.references import Locator
from budwood.data.video import is_live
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
    """Images with their labels. Where the data has splits, `purpose` or `split` picks one.

    With a folder or an archive, `labels` is the path of a table, or of the data itself.
    """
    request = SplitRequest(purpose, split)
    if memory.is_path(data) and labels is None:
        return _not_empty(_labelled_path(_existing(data), request, columns), data)
    if memory.is_path(labels) and memory.is_path(data) and not has_suffix(data, formats.IMAGES):
        if not _is_listed(path := _existing(data)):
            raise DataError(f"--labels goes with a folder or an archive, and {data} is neither.")
        listing = layouts.listing_at(path, columns)
        return _not_empty(layouts.read_as_told(listing, _existing(labels), request, columns), data)
    if memory.is_table(data) and labels is None:
        return _not_empty(_frame(data, request, columns), "the table")
    request.accept_whole("The data")
    if labels is None:
        return _not_empty(memory.read_pairs(data, columns), "the data")
    read = read_with_boxes if are_boxes(labels) else memory.read_with_labels
    return _not_empty(read(data, labels), "the data")


def other_split(
    data: Any, name: str, labels: Any = None, *, columns: Columns = FROM_HEADER
) -> Source | None:
    """The split `name` of the same data, or None if it has no such split with labels."""
    try:
        return open_labelled(data, labels, purpose="evaluate", split=name, columns=columns)
    except DataError:
        return None


def label_paths(
    paths: Sequence[str], *, into: str | None = None, contents: Mapping[str, bytes] | None = None
) -> tuple[list[str | None], list[str]]:
    """The class that `learn` would give each dropped file, or None, and the notes."""
    # A picture's content is its path, by which its sample is told.
    tables = {p: raw for p, raw in (contents or {}).items() if not has_suffix(p, formats.IMAGES)}
    stills = (path for path in paths if not has_suffix(path, formats.VIDEOS))
    files = [(path, partial(bytes, tables.get(path, path.encode()))) for path in stills]
    listing = without_masks(listing_of("the drop", files))
    if into is None:
        if len(tops := {path[0] for path in listing.images}) == 1:
            inner = listing.under(*tops)  # One folder of folders is the data, and not a class.
            listing = replace(inner, is_packed=False) if class_folders.filled(inner) else listing
        source = layouts.read(listing, SplitRequest("learn"), FROM_HEADER)
    else:
        source = _images_of(listing)
    if source.boxed:
        raise DataError("These pictures come with boxes. Teach them with `budwood learn`.")
    labels = {}
    for sample in source:
        try:
            labels[sample.fetch()] = into or sample.label
        except DataError as error:
            raise DataError(f"{sample.name}: {error}") from None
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
    if _is_listed(path):
        return layouts.read(layouts.listing_at(path, columns), request, columns)
    if has_suffix(path, (".yaml", ".yml")):  # YOLO's, which lies at the top of its data
        return _labelled_path(path.parent, request, columns)
    if entries := boxes_in(path, columns):
        return subjects_of(read_split(placed(entries).__iter__, request, str(path)))
    if has_suffix(path, formats.TABLES):
        return _table(path, request, columns)
    if kind := formats.unread_format(path):
        raise DataError(f"{path}: {formats.not_read(kind)}.")
    raise DataError(
        f"{path} is not labelled data. Give a folder, zip or tar of class folders, "
        "or a table that lists the images: CSV, TSV, Excel, JSON or Parquet."
    )


def _unlabelled_path(given: Any, columns: Columns) -> Source:
    path = _existing(given)
    if _is_listed(path):
        listing = layouts.listing_at(path, columns)
        if listing.folder and not listing.images and (found := shards.in_order(listing)):
            return Source.joined([_unlabelled_path(path.joinpath(*s), columns) for s in found])
        return _images_of(listing)
    if has_suffix(path, formats.TABLES):
        return _table(path, None, columns)
    return Source.of(Sample.of(str(given), None, path))


def boxes_in(path: Path, columns: Columns) -> list[Entry] | None:
    """Of a file of boxes that is named by itself. COCO keeps it in a folder beside the pictures."""
    home = path.absolute().parent.parent if path.parent.name == "annotations" else path.parent
    return read_boxes(File.at(path), columns, Locator.under(home, split=split_in([path.name])))


def _is_listed(path: Path) -> bool:
    return path.is_dir() or is_archive(path)


def _images_of(listing: Listing) -> Source:
    samples = (Sample(file.name, None, file.fetch) for file in listing.images.values())
    return Source.of(*samples).noting(*listing.notes())


def _table(path: Path, request: SplitRequest | None, columns: Columns) -> Source:
    table = open_table(File.at(path), columns, labelled=bool(request))
    locator = Locator.under(path.parent, split=split_in([path.name]))
    return read_manifests([Manifest(table, columns, locator, labelled=bool(request))], request)


def _frame(frame: Any, request: SplitRequest | None, columns: Columns) -> Source:
    """Its paths start at the current folder, which is too wide to search."""
    table, here = memory.table_of(frame), Locator(Path(), None)
    return read_manifests([Manifest(table, columns, here, labelled=bool(request))], request)


def _existing(given: Any) -> Path:
    if given == "":  # Path would take it for the current folder.
        raise DataError("The path is empty.")
    if is_live(given):  # whose address may hold a password
        raise DataError("Only `predict` reads a camera.")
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
    if not (source.boxed or source).count:
        raise DataError(" ".join([f"There are no images in {where}.", *source.notes]))
    return source
