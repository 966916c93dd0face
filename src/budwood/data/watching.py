"""Follows a folder of class folders, and hands over each file once it is whole."""

import math
import os
import re
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue

from budwood.data import layouts
from budwood.data.decoding import Preprocessing, decode_one
from budwood.data.formats import IMAGES, has_suffix
from budwood.data.labels import class_name, untagged
from budwood.data.layouts import class_folders, masks
from budwood.data.listing import Listing, Parts, is_hidden, list_folder
from budwood.data.samples import Sample
from budwood.data.tables.columns import Columns
from budwood.errors import DataError
from budwood.paths import expanded
from budwood.wording import listed

# cat.part.jpg, or Safari's cat.jpg.download/cat.jpg. Names like cat.jpg.part are no images anyway.
TEMPORARY = re.compile(r"\.(part|partial|tmp|temp)\.\w+$|\.download[/\\][^/\\]+$", re.IGNORECASE)
SETTLE_SECONDS, PATIENCE_SECONDS = 1, 60
MOST_PER_POLL = 1000  # So that learning starts soon on a folder that is already full.
SCANNING_SHARE = 0.02  # of the time, so a small folder is scanned at every poll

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
        if not SETTLE_SECONDS <= still_for < PATIENCE_SECONDS:
            return still_for >= PATIENCE_SECONDS
        if self.decodes is None:
            self.decodes = decode_one(sample, Preprocessing(8)).error is None
        return self.decodes


def watch(folder: str | os.PathLike[str], *, stop: threading.Event) -> Iterator[list[Sample]]:
    """Yields the new and changed files at each poll, often none, until `stop` is set.

    A file is whole when it has settled and decodes. One that does not decode may be half
    written, so it is held back for longer.
    """
    root = expanded(folder)
    if not root.is_dir():
        raise DataError(f"{folder} is not a folder, so it cannot be watched.")
    listing = layouts.listing_at(root, Columns())
    for claim in layouts.claims(layouts.Search(listing, Columns())):
        raise DataError(
            f"The labels of {root} seem to be in {claim.found}, and --watch reads only the "
            "names of class folders."
        )
    if fault := _layout_fault(listing):
        raise fault
    return Watcher(root).polls(stop)


def _layout_fault(listing: Listing) -> DataError | None:
    # Unlike a finished folder, this one may so far hold a single class that is called 'train'.
    nested = [name for name, has_images in class_folders.filled(listing).items() if not has_images]
    if class_folders.wrapper(listing) or any(map(class_folders.is_no_class, nested)):
        return DataError(
            f"{listing.name} holds splits or a wrapper: {listed(nested)}. "
            "Watch the folder that holds the class folders."
        )
    return None


class Watcher:
    """File events say where to look. A scan now and then finds what they miss, as on a share."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.known: dict[str, Watched] = {}
        self.waiting: dict[str, Sample] = {}
        self.events: SimpleQueue[str] = SimpleQueue()
        self.classes: set[str] = set()
        self.untagged: set[str] = set()
        self.fault: DataError | None = None
        self.next_scan = -math.inf

    def polls(self, stop: threading.Event) -> Iterator[list[Sample]]:
        with self._listening():
            while not stop.is_set():
                if not self.root.is_dir():
                    raise DataError(f"The watched folder {self.root} is gone.")
                for name in {self.events.get() for _ in range(self.events.qsize())}:
                    self._notice(name)
                if time.monotonic() >= self.next_scan:
                    self._scan()
                ready = list(islice(self._ready(stop), MOST_PER_POLL))
                if ready and self.fault:
                    raise self.fault
                yield ready
                if len(ready) < MOST_PER_POLL:
                    stop.wait(SETTLE_SECONDS / 2)

    @contextmanager
    def _listening(self) -> Iterator[None]:
        from watchdog import events
        from watchdog.observers import Observer

        queue = self.events

        class Handler(events.FileSystemEventHandler):
            def on_any_event(self, event: events.FileSystemEvent) -> None:
                queue.put(os.fsdecode(event.dest_path or event.src_path))

        # It warns when a folder is moved within the watched one, which does no harm.
        warnings.filterwarnings("ignore", "Callback with id", RuntimeWarning, "watchdog")
        observer = Observer()
        changes = [events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent]
        with suppress(OSError):  # With the system's watches used up, the scans still find all.
            folder = str(self.root.resolve())
            observer.schedule(Handler(), folder, recursive=True, event_filter=changes)
            observer.start()
        try:
            yield
        finally:
            observer.stop()

    def _scan(self) -> None:
        start = time.monotonic()
        listing = masks.without_masks(list_folder(self.root))
        present = {file.name: parts for parts, file in listing.images.items()}
        self.waiting = {name: sample for name, sample in self.waiting.items() if name in present}
        self.known = {name: file for name, file in self.known.items() if name in present}
        self.untagged = untagged(path[0] for path in listing.folders)
        for name, parts in present.items():
            self._look_at(name, parts)
        self.classes = {parts[0] for parts in present.values()}
        self.fault = _layout_fault(listing)
        self.next_scan = start + (time.monotonic() - start) / SCANNING_SHARE

    def _notice(self, real_path: str) -> None:
        with suppress(ValueError):  # moved out of the folder
            parts = Path(real_path).relative_to(self.root.resolve()).parts
            if not has_suffix(real_path, IMAGES) or any(map(is_hidden, parts)):
                return
            is_new = parts[0] not in self.classes and (len(parts) > 2 or untagged(parts[:1]))
            if is_new or masks.is_marked(parts):
                self.next_scan = -math.inf  # The other files say what this one is.
            else:
                self._look_at(os.path.join(self.root, *parts), parts)  # noqa: PTH118 (as listed)

    def _look_at(self, name: str, parts: Parts) -> None:
        if TEMPORARY.search(name) or parts[0] in self.untagged:
            return
        if file := _look(name, self.known.get(name)):
            self.known[name] = file
            if not file.handed_over and name not in self.waiting:
                self.waiting[name] = _sample(name, parts)

    def _ready(self, stop: threading.Event) -> Iterator[Sample]:
        for name, sample in list(self.waiting.items()):
            if stop.is_set():
                return
            if not (file := _look(name, self.known.get(name))):
                del self.waiting[name]
                continue
            self.known[name] = file
            if file.is_ready(sample):
                file.handed_over = True
                yield self.waiting.pop(name)


def _sample(name: str, parts: Parts) -> Sample:
    if len(parts) == 1:
        return Sample.bad(name, "it has no label: move it into a class folder")
    try:
        return Sample(name, class_name(parts[0]), partial(Path, name))
    except DataError as error:
        return Sample.bad(name, str(error))


def _look(name: str, known: Watched | None) -> Watched | None:
    """The file's present version, or None if it has just gone."""
    try:
        stat = os.stat(name, follow_symlinks=os.path.exists(name))  # noqa: PTH110, PTH116 (speed)
    except OSError:
        return None
    version = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
    if known and known.version == version:
        return known
    # A file that was there before we looked has been still since its last change.
    age = 0 if known else max(0, time.time() - max(stat.st_mtime, stat.st_ctime))
    return Watched(version, time.monotonic() - age)
