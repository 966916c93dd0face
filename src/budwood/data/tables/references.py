"""Finds the file that a table's cell names."""

import base64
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

from budwood.data import limits
from budwood.data.listing import File, Listing, Parts, list_folder, normal, stem
from budwood.data.splits import split_in, standard
from budwood.errors import DataError
from budwood.paths import expanded
from budwood.wording import listed

URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# The addresses at which Label Studio serves uploads, local files and files in a cloud.
UPLOAD = re.compile(r"(?:.*/data/|.*\?filepath=/?)upload/\d+/(?:[0-9a-f]{8}-)?(.+)")
LOCAL_FILE = re.compile(r".*/data/local-files/?\?d=(.+)")
CLOUD_FILE = re.compile(r".*/(?:presign|resolve)/\?fileuri=(.+)")

Found = dict[Parts, File]


def reference_in(cell: object) -> str | None:
    """The path or id in a cell, or None if the cell is to hold the image itself."""
    if isinstance(cell, dict):
        cell = None if cell.get("bytes") else cell.get("path")
    return str(cell).strip() if isinstance(cell, str | int | os.PathLike) else None


class Index:
    """A listing's images by the ends of their paths. Nothing is listed until it is needed."""

    def __init__(self, listing: Callable[[], Listing]) -> None:
        self._listing = listing
        self._by_length: dict[int, dict[Parts, Found]] = {}

    @cached_property
    def images(self) -> Found:
        with suppress(DataError):  # A table's folder may hold anything.
            return {normal(path): file for path, file in self._listing().images.items()}
        return {}

    def ending_in(self, parts: Parts) -> Found:
        """The images whose paths end in `parts`, but perhaps for a suffix."""
        if (length := len(parts)) > limits.NESTING.most + 1:
            return {}
        if length not in self._by_length:
            endings = self._by_length[length] = defaultdict(dict)
            for path, file in self.images.items():
                for name in (path[-1], stem(path[-1])) if len(path) >= length else ():
                    endings[*path[-length:-1], name][path] = file
        return self._by_length[length].get(parts, {})

    @cached_property
    def uploads(self) -> dict[str, Found]:
        """By the names that Label Studio gives them: 'IMG 2 (1).jpg' becomes IMG_2_1.jpg."""
        found: dict[str, Found] = defaultdict(dict)
        for path, file in self.images.items():
            found[re.sub(r"[^-\w.]", "", path[-1].strip().replace(" ", "_"))][path] = file
        return found

    @cached_property
    def splits(self) -> set[str | None]:
        return set(map(split_in, {path[:-1] for path in self.images}))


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
    is_served: bool = False  # by Label Studio, from wherever they were stored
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

    def find(self, reference: str, subset: str = "") -> File:
        """`subset` is the row's split, which tells apart files of one name."""
        if not reference:
            raise DataError("the path is empty")
        if file := self._as_written(reference, Path.is_file if self.searches else Path.exists):
            return file
        found = self._search(self.index, reference) if self.searches and self.index else {}
        found = {p: f for p, f in found.items() if subset in map(standard, p[:-1])} or found
        if len(found) == 1:
            return next(iter(found.values()))
        advice = "name the images' folder with --images"
        if found:
            raise DataError(f"it could be {listed(map('/'.join, found), 3)}: {advice}")
        if self.is_named:
            raise DataError(f"no such file under {self.folder or 'the archive'}")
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
            return self.index.images.get(parts) if self.index else None
        forms = written, *(unicodedata.normalize(form, written) for form in ("NFC", "NFD"))
        with suppress(OSError):  # a name too long for the system
            for form in dict.fromkeys(forms):
                if exists(self.folder / form):
                    return File.at(self.folder / form)
        return None

    def _search(self, index: Index, reference: str) -> Found:
        if upload := UPLOAD.fullmatch(reference):
            given, original = normal(map(unquote, [reference.rpartition("/")[2], upload[1]]))
            by_name = index.uploads.get(given) or index.uploads.get(original)
            return self._of_this_table(index, by_name or index.ending_in((original,)))
        path = _unserved(reference).replace("\\", "/")
        parts = normal([part for part in path.split("/") if part not in (".", "..")] or [""])
        # Only a path from another machine may lose its first folders: cat/1.jpg is not dog/1.jpg.
        is_absolute = (self.is_named or self.is_served) and re.match(r"/|[^/]+:/", path)
        is_foreign = is_absolute or LOCAL_FILE.match(reference)
        for start in range(len(parts) if is_foreign else 1):
            if found := self._of_this_table(index, index.ending_in(parts[start:])):
                return found
        # The first folders may be those that the named folder itself ends in.
        tail = self.folder.absolute().parts if self.folder and self.is_named else ()
        starts = (n for n in range(1, len(parts)) if normal(tail[-n:]) == parts[:n])
        return next((index.ending_in(parts[n:]) for n in starts), {})

    def _of_this_table(self, index: Index, found: Found) -> Found:
        """train.csv does not mean test_images/1.jpg, if there are training images."""
        if self.split and self.split in index.splits:
            found = {path: f for path, f in found.items() if split_in(path[:-1]) == self.split}
        near = {path: file for path, file in found.items() if path[: len(self.home)] == self.home}
        return near or found


def _unserved(reference: str) -> str:
    """The path within an address."""
    if local := LOCAL_FILE.fullmatch(reference):
        return unquote(local[1])
    if cloud := CLOUD_FILE.fullmatch(reference):
        with suppress(ValueError):
            return base64.urlsafe_b64decode(unquote(cloud[1])).decode()
    is_web = reference.startswith(("http://", "https://"))
    return unquote(reference.partition("?")[0]) if is_web else reference
