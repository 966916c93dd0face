"""Pictures that were made from the others beside them: masks and thumbnails."""

import re
from dataclasses import replace

from PIL import Image

from budwood.data.images import opened
from budwood.data.layouts.class_folders import is_container
from budwood.data.listing import File, Listing, Parts, stem
from budwood.data.splits import is_split
from budwood.errors import DataError

WORDS = r"masks?|gt|ground[ _-]?truths?|segmentations?(class|object)?|trimaps?|thumb(nail)?s?"
FOLDER = re.compile(rf"_?((train|val|test)[ _-])?({WORDS}|labels|annotations?)", re.IGNORECASE)
ENDING = re.compile(rf"[ _.-]({WORDS})([ _-]\d+)?$", re.IGNORECASE)
SHADES = 8  # the most in a mask


def without_masks(listing: Listing) -> Listing:
    """As 'mask' may be a class, a picture must also have an original, or look the part."""
    marked = {path: _marked_folder(path) for path in listing.images if is_marked(path)}
    originals = {_key(path) for path in listing.images if path not in marked} if marked else set()
    if not originals:
        return listing
    twins = {path for path in marked if _key(path) in originals}
    folders = {marked[path] for path in twins}
    for folder, path in {folder: path for path, folder in marked.items()}.items():
        if folder and folder not in folders and _is_stencil(listing.images[path]):
            folders.add(folder)
    masks = twins | {path for path, folder in marked.items() if folder and folder in folders}
    return replace(
        listing,
        images={path: file for path, file in listing.images.items() if path not in masks},
        folders=listing.folders - {path[:depth] for path in masks for depth in range(len(path))},
        masks=len(masks),
    )


def is_marked(path: Parts) -> bool:
    return bool(_marked_folder(path) or ENDING.search(stem(path[-1])))


def _marked_folder(path: Parts) -> Parts:
    return next((path[: at + 1] for at, name in enumerate(path[:-1]) if FOLDER.fullmatch(name)), ())


def _key(path: Parts) -> Parts:
    """The same for test/bent/1.jpg and ground_truth/bent/1_mask.png."""
    folders = (n for n in path[:-1] if not (FOLDER.fullmatch(n) or is_split(n) or is_container(n)))
    return *folders, ENDING.sub("", stem(path[-1]))


def _is_stencil(file: File) -> bool:
    """A few flat shades on black."""
    try:
        with opened(file.fetch()) as (picture, _):
            shades = isinstance(picture, Image.Image) and picture.convert("L").getcolors(SHADES)
    except DataError:
        return False
    return any(shade == 0 for _, shade in shades or ())
