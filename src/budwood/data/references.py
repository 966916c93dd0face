"""Finds the file that a table's cell names."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from budwood.data.splits import same_split, split_in
from budwood.data.tree import File, Parts, Tree, list_folder, normal, stem
from budwood.errors import DataError
from budwood.paths import expanded
from budwood.wording import listed

URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
LABEL_STUDIO = re.compile(r"(?:https?://[^/]+)?/data/(?:upload/\d+/|local-files/\?d=)(.+)")
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio adds to the user's own name


def reference_in(cell: object) -> str | None:
    """The path or id in a cell, or None if the cell is to hold the image itself."""
    if isinstance(cell, dict):
        cell = None if cell.get("bytes") else cell.get("path")
    return str(cell).strip() if isinstance(cell, str | int | os.PathLike) else None


class Index:
    """A tree's images by name and by stem. The tree is not listed until it is needed."""

    def __init__(self, list_tree: Callable[[], Tree]) -> None:
        self._list_tree = list_tree

    def ending_in(self, parts: Parts) -> dict[Parts, File]:
        """The images whose paths end in `parts`, but perhaps for a suffix."""
        folders = len(parts) - 1
        named = self._by_name.get(parts[-1], [])
        return {path: file for path, file in named if path[:-1][::-1][:folders] == parts[-2::-1]}

    @cached_property
    def splits(self) -> set[str]:
        paths = {path[:-1] for named in self._by_name.values() for path, _ in named}
        return set(filter(None, map(split_in, paths)))

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[Parts, File]]]:
        by_name = defaultdict(list)
        with suppress(DataError):  # A table's folder may hold anything.
            for parts, file in self._list_tree().image_paths():
                path = normal(parts)
                by_name[path[-1]].append((path, file))
                by_name[stem(path[-1])].append((path, file))
        return by_name


@dataclass(frozen=True)
class Locator:
    """Paths start at `folder` on disk, or else at `home` in an archive.

    Where a table's paths are not written so, as with ids, its images are sought in `index`.
    """

    folder: Path | None
    index: Index | None
    home: Parts = ()
    split: str | None = None  # the table's
    is_named: bool = False  # by the user, as holding the images wherever the table says they are
    searches: bool = False

    @classmethod
    def under(cls, folder: Path, *, split: str | None = None) -> "Locator":
        return cls(folder, Index(lambda: list_folder(folder)), split=split)

    @classmethod
    def named(cls, images: str | os.PathLike[str]) -> "Locator":
        if not expanded(images).is_dir():
            raise DataError(f"--images must name a folder, and {images} is none.")
        return replace(cls.under(expanded(images)), is_named=True)

    def suited_to(self, references: Sequence[str]) -> "Locator":
        """Where some paths hold as written, a missing file is missing, and has no stand-in."""
        is_exact = any(self._as_written(reference, Path.is_file) for reference in references)
        return replace(self, searches=self.is_named or not is_exact)

    def find(self, reference: str) -> File:
        if not reference:
            raise DataError("the path is empty")
        if file := self._as_written(reference, Path.is_file if self.searches else Path.exists):
            return file
        found = self._search(reference) if self.searches else {}
        if len(found) == 1:
            return next(iter(found.values()))
        advice = "name the images' folder with --images"
        if found:
            raise DataError(f"it could be {listed(map('/'.join, found), 3)}: {advice}")
        if self.is_named:
            raise DataError(f"no such file under {self.folder}")
        if URL.match(reference):
            raise DataError(f"it is a URL, and nothing is fetched: download it, and {advice}")
        written = reference.replace("\\", "/")
        if PureWindowsPath(reference).is_absolute() and not Path(written).is_absolute():
            drive = PureWindowsPath(reference).drive
            raise DataError(f"the drive {drive} is not on this machine: {advice}")
        raise DataError(f"no such file: {(self.folder or Path(*self.home)) / written}")

    def _as_written(self, reference: str, exists: Callable[[Path], bool]) -> File | None:
        written = reference.replace("\\", "/")
        if self.folder is None:
            parts = normal(posixpath.normpath(posixpath.join(*self.home, written)).split("/"))
            return self.index.ending_in(parts).get(parts) if self.index else None
        forms = written, *(unicodedata.normalize(form, written) for form in ("NFC", "NFD"))
        with suppress(OSError):  # a name too long for the system
            for form in dict.fromkeys(forms):
                if exists(self.folder / form):
                    return File.at(self.folder / form)
        return None

    def _search(self, reference: str) -> dict[Parts, File]:
        if self.index is None:
            return {}
        served = LABEL_STUDIO.fullmatch(reference)
        path = unquote(served[1]) if served else reference.replace("\\", "/")
        parts = normal([part for part in path.split("/") if part != "."] or [""])
        # Only a path from another machine may lose its first folders: cat/1.jpg is not dog/1.jpg.
        is_foreign = served or (self.is_named and re.match(r"/|[^/]+:/", path))
        endings = [parts[start:] for start in range(len(parts) if is_foreign else 1)]
        endings += [(UPLOAD_PREFIX.sub("", parts[-1]),)] if served else []
        for ending in endings:
            if found := self._of_this_table(self.index, self.index.ending_in(ending)):
                return found
        # The first folders may be those that --images itself ends in.
        tail = self.folder.absolute().parts if self.folder and self.is_named else ()
        starts = (n for n in range(1, len(parts)) if normal(tail[-n:]) == parts[:n])
        return next((self.index.ending_in(parts[n:]) for n in starts), {})

    def _of_this_table(self, index: Index, found: dict[Parts, File]) -> dict[Parts, File]:
        """train.csv does not mean test_images/1.jpg, if there are training images."""
        if not self.is_named and any(same_split(split, self.split) for split in index.splits):
            found = {p: f for p, f in found.items() if same_split(split_in(p[:-1]), self.split)}
        near = {path: file for path, file in found.items() if path[: len(self.home)] == self.home}
        return near or found
