"""Where the labels of a folder or an archive are. Each layout has a recogniser in its own file."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from budwood.data.annotations import read_boxes
from budwood.data.archives import list_archive
from budwood.data.layouts import (
    boxes,
    class_folders,
    label_tables,
    shards,
    sidecars,
    teachable_machine,
)
from budwood.data.layouts.claim import Claim, Search
from budwood.data.layouts.masks import without_masks
from budwood.data.listing import File, Listing, list_folder
from budwood.data.samples import Source
from budwood.data.splits import SplitRequest
from budwood.data.tables import open_table
from budwood.data.tables.columns import Columns
from budwood.data.video import with_frames
from budwood.errors import DataError

BY_FOLDER = "the folders' names"
RECOGNISERS: tuple[Callable[[Search], Claim | None], ...] = (
    shards.recognise,
    label_tables.recognise,
    sidecars.recognise,
    teachable_machine.recognise,
)


def listing_at(path: Path, columns: Columns) -> Listing:
    """Of a folder or an archive."""
    listing = list_folder(path) if path.is_dir() else list_archive(path, columns.encoding)
    return without_masks(listing)


def claims(search: Search) -> list[Claim]:
    found = [claim for recognise in RECOGNISERS if (claim := recognise(search))]
    if any(callable(claim.read) for claim in found):
        return found
    # Boxes often come with labels for whole images, and then do not stand in their way.
    return [claim] if (claim := boxes.recognise(search)) else found


def read(listing: Listing, request: SplitRequest, columns: Columns) -> Source:
    """Any folders could be classes, so they are asked last, if nothing else claims the images."""
    search = Search(listing, columns)
    match claims(search):
        case []:
            if columns.images:
                raise DataError(f"--images is for a table's images, and {listing.name} has none.")
            try:
                return _noted(class_folders.read(with_frames(listing), request), BY_FOLDER)
            except DataError as error:
                raise DataError(" ".join([str(error), *search.passed_over[:2]])) from None
        case [Claim(found, str(reason))]:
            way_out = f" If the folders' names are the labels, add --labels {listing.name}."
            raise DataError(
                f"The labels of {listing.name} seem to be in {found}, which cannot be used. "
                f"{reason}{way_out * bool(search.by_folder)}"
            )
        case [Claim(found, source)] if callable(source):
            return _noted(source(request), found)
        case several:
            found = " and in ".join(claim.found for claim in several)
            raise DataError(f"{listing.name} has labels in {found}. Choose with --labels FILE.")


def read_as_told(listing: Listing, labels: Path, request: SplitRequest, columns: Columns) -> Source:
    """`labels` is a table, wherever it lies, or the data itself for its folders' names."""
    if labels.samefile(listing.name):
        return _noted(class_folders.read(with_frames(listing), request, insist=True), BY_FOLDER)
    if labels.is_dir():
        raise DataError(f"--labels must name a table, or {listing.name} itself, not {labels}.")
    search, file = Search(listing, columns), File.at(labels)
    own = [path for path, other in listing.others.items() if other.key == file.key]
    locator = replace(search.locator(own[0] if own else (labels.name,)), is_named=True)
    if boxed := read_boxes(file, columns, locator):
        return _noted(boxes.read(search, boxed, request), f"the boxes in '{labels}'")
    entries = label_tables.entries_of(open_table(file, columns, labelled=True), locator, search)
    return _noted(search.read(entries, request, fewest_splits=2), f"'{labels}'")


def _noted(source: Source, found: str) -> Source:
    return source.noting(f"Took the labels from {found}.") if source.count else source
