"""A folder for each class, perhaps within splits or a wrapper. An ambiguous tree is refused."""

import re
from collections import defaultdict
from collections.abc import Iterable

from budwood.data import formats, limits
from budwood.data.labels import class_name, untagged
from budwood.data.listing import File, Listing
from budwood.data.samples import Sample, Source
from budwood.data.splits import SplitRequest, is_split, split_in, words
from budwood.errors import DataError
from budwood.wording import counted, listed

CONTAINER = re.compile(
    r"(image|img|photo|picture|pic|frame|file|upload|jpe?g|png)s?|data|dataset|media|default"
)
OUTPUTS = ("runs", "output", "outputs", "results", "logs", "checkpoints", "backups")


def read(root: Listing, request: SplitRequest, *, insist: bool = False) -> Source:
    """`insist` is the user's word that the folders' names are the labels."""
    parts, notes = splits(root, request.name, insist=insist)
    if "" in parts:
        request.accept_whole(root.name)
    split = "" if "" in parts else request.choose(parts, root.name)
    listing = parts[split]
    found = classes(listing, insist=insist)
    limits.CLASSES.check(len(found), listing.name)
    for name in sorted(untagged(found)):
        images = counted(len(found.pop(name)), "untagged image")
        notes.append(f"Skipped {images} in '{name}', which is not a class.")
    unread = [path for path in listing.others if formats.unread_format(path[-1])]
    filled = {path[0] for path in (*listing.images, *unread)}
    if empty := sorted({path[0] for path in listing.folders} - filled):
        folders = counted(len(empty), "empty folder")
        notes.append(f"No class was made for {folders}: {listed(empty)}.")
    if nested := sorted({path[0] for path in listing.images if len(path) > 2}):
        notes.append(f"Images in nested folders belong to the class above them: {listed(nested)}.")

    links = [file for path, file in listing.images.items() if len(path) == 1]  # all broken
    samples = [Sample(link.name, None, link.fetch) for link in links]
    for name, files in found.items():
        try:
            label = class_name(name)
        except DataError as error:
            raise DataError(f"A folder in {listing.name} cannot name a class: {error}") from None
        samples += (Sample(file.name, label, file.fetch) for file in files)
    source = Source.of(*samples).noting(*root.notes(), *notes)
    return source.as_split(split, parts) if split else source


def splits(
    listing: Listing, wanted: str | None = None, *, insist: bool = False
) -> tuple[dict[str, Listing], list[str]]:
    """Each split by its folder's name, or the whole under an empty one, and the notes."""
    notes = []
    name = wrapper(listing)
    if name and listing.is_packed and not (wanted and is_split(name)):
        listing = listing.under(name)
        notes.append(f"Dropped the wrapper folder '{name}'.")
    folders = filled(listing)
    found = [name for name in folders if is_split(name) and not folders[name]]
    if found and len(found) == len(folders):
        _refuse_loose_images(listing)
        return {name: listing.under(name) for name in found}, notes
    if not insist and (found or _have_splits(folders) or (folders and all(map(is_split, folders)))):
        raise DataError(
            f"Are the folders in {listing.name} splits or classes? It holds {listed(folders)}. "
            "A split holds only class folders, and has only splits beside it. "
            "Give the folder that holds the class folders."
        )
    return {"": listing}, notes


def classes(listing: Listing, *, insist: bool = False) -> dict[str, list[File]]:
    _refuse_loose_images(listing)
    found, inner = defaultdict(list), defaultdict(set)
    for path, file in listing.images.items():
        if len(path) > 1:
            found[path[0]].append(file)
        if len(path) > 2:
            inner[path[0]].add(path[1])
    if insist:
        return found
    for name, has_images in filled(listing).items():
        if _have_splits(inner[name]) or (not has_images and (len(found) == 1 or is_no_class(name))):
            place = listing.under(name).name
            raise DataError(
                f"Is '{name}' a wrapper or a class? It holds folders. If the data is in them, "
                f"give {place}. If it is a class, name the folder above it with --labels."
            )
    if found and all(map(is_container, found)):
        raise DataError(
            f"{listing.name} has no labels: its images are all in {listed(found)}. Put each in a "
            "folder named after its class, or name a table (or this folder) with --labels."
        )
    return found


def filled(listing: Listing) -> dict[str, bool]:
    """The folders that hold an image at any depth, and whether each holds one itself."""
    images = listing.images.items()
    holders = {path[0] for path, file in images if len(path) == 2 and not file.broken_link}
    return {path[0]: path[0] in holders for path in listing.images if len(path) > 1}


def wrapper(listing: Listing) -> str | None:
    """The name of the only folder, if it holds only folders."""
    folders = filled(listing)
    is_lone = list(folders.values()) == [False] and not _loose_images(listing)
    return next(iter(folders)) if is_lone else None


def is_no_class(name: str) -> bool:
    """Of a folder that holds only folders."""
    return is_split(name) or is_container(name) or name.casefold() in OUTPUTS


def is_container(name: str) -> bool:
    """As 'images' and 'train_images' are."""
    rest = [word for word in words(name) if not is_split(word)]
    return name.isascii() and bool(rest) and all(map(CONTAINER.fullmatch, rest))


def _have_splits(folders: Iterable[str]) -> bool:
    """As seg_train and seg_test do, and 'freight train' and 'blood test' do not."""
    families = defaultdict(set)
    for name in folders:
        if split := split_in([name]):
            rest = (w for w in words(name) if not is_split(w) and not CONTAINER.fullmatch(w))
            families[*rest].add(split)
    return any(len(family) > 1 for family in families.values())


def _loose_images(listing: Listing) -> list[str]:
    return [f.name for path, f in listing.images.items() if len(path) == 1 and not f.broken_link]


def _refuse_loose_images(listing: Listing) -> None:
    if loose := _loose_images(listing):
        raise DataError(
            f"{listing.name} holds {counted(len(loose), 'loose image')} with no label: "
            f"{listed(loose)}. Put each in a folder named after its class, or use a manifest."
        )
