"""Follows a folder of class folders, and hands over each file once it is whole."""

import os
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from budwood.data import layout
from budwood.data.decoding import decode_one
from budwood.data.folders import list_folder
from budwood.data.labels import class_name
from budwood.data.samples import Sample
from budwood.data.splits import is_split
from budwood.data.tree import Tree
from budwood.errors import DataError
from budwood.paths import expanded
from budwood.wording import listed

# cat.part.jpg, or Safari's cat.jpg.download/cat.jpg. Names like cat.jpg.part are no images anyway.
TEMPORARY = re.compile(r"\.(part|partial|tmp|temp)\.\w+$|\.download[/\\][^/\\]+$", re.IGNORECASE)
SETTLE_SECONDS, PATIENCE_SECONDS = 1, 60
MOST_PER_POLL = 1000  # So that learning starts soon on a folder that is already full.

Version = tuple[int, int, int]


@dataclass
class Watched:
    """One version of one file."""

    version: Version
    still_since: float
    decodes: bool | None = None
    handed_over: bool = False

    def is_ready(self, sample: Sample) -> bool:
        still_for = time.monotonic() - self.still_since
        if self.handed_over or still_for < SETTLE_SECONDS:
            return False
        if self.decodes is None:
            self.decodes = decode_one(sample, size=8).error is None
        return self.decodes or still_for >= PATIENCE_SECONDS


def watch(folder: str | os.PathLike[str], *, stop: threading.Event) -> Iterator[list[Sample]]:
    """Yields the new and changed files at each poll, often none, until `stop` is set.

    A file is whole when it has settled and decodes. One that does not decode may be half
    written, so it is held back for longer.
    """
    root = expanded(folder)
    if not root.is_dir():
        raise DataError(f"{folder} is not a folder, so it cannot be watched.")
    _require_class_folders(list_folder(root))
    return _poll(root, stop)


def _require_class_folders(tree: Tree) -> None:
    # Unlike a finished folder, this one may so far hold a single class that is called 'train'.
    nested = [name for name, inner in tree.filled_folders().items() if not inner.images]
    if layout.lone_wrapper(tree) or any(map(is_split, nested)):
        raise DataError(
            f"{tree.name} holds splits or a wrapper: {listed(nested)}. "
            "Watch the folder that holds the class folders."
        )


def _poll(root: Path, stop: threading.Event) -> Iterator[list[Sample]]:
    known: dict[str, Watched] = {}
    while not stop.is_set():
        if not root.is_dir():
            raise DataError(f"The watched folder {root} is gone.")
        ready: list[Sample] = []
        present, tree = {}, list_folder(root)
        for sample in _samples(tree):
            if file := _look(Path(sample.name), known.get(sample.name)):
                present[sample.name] = file
                has_room = len(ready) < MOST_PER_POLL and not stop.is_set()
                if has_room and file.is_ready(sample):
                    file.handed_over = True
                    ready.append(sample)
        known = present
        if ready:
            _require_class_folders(tree)
        yield ready
        if len(ready) < MOST_PER_POLL:
            stop.wait(SETTLE_SECONDS / 2)


def _samples(tree: Tree) -> Iterator[Sample]:
    for image in tree.images:
        if not TEMPORARY.search(image.name):
            yield Sample.bad(image.name, "it has no label: move it into a class folder")
    for name, folder in tree.filled_folders().items():
        images = [image for image in folder.all_images() if not TEMPORARY.search(image.name)]
        try:
            label = class_name(name)
        except DataError as error:
            yield from (Sample.bad(image.name, str(error)) for image in images)
        else:
            yield from (Sample(image.name, label, image.fetch) for image in images)


def _look(path: Path, known: Watched | None) -> Watched | None:
    """The file's present version, or None if it has just gone."""
    try:
        stat = path.stat() if path.exists() else path.lstat()
    except OSError:
        return None
    version = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
    if known and known.version == version:
        return known
    # A file that was there before we looked has been still since its last change.
    age = 0 if known else max(0, time.time() - max(stat.st_mtime, stat.st_ctime))
    return Watched(version, time.monotonic() - age)
