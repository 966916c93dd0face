"""The names in a folder or an archive, in one form, so that both follow the same rules."""

import errno
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from budwood.data import formats, limits
from budwood.errors import DataError
from budwood.wording import cause, counted, listed

# What systems, network drives and tools keep among people's pictures.
WORKING_FOLDERS = {
    *("__macosx", "$recycle.bin", "recycler", "system volume information", "found.000"),
    *("lost+found", "network trash folder", "temporary items", "_vti_cnf", "@eadir", "@__thumb"),
    *("#recycle", "#snapshot", "@recycle", "@recently-snapshot", "captureone", "deletedfiles"),
    *("__pycache__", "node_modules", "site-packages", "wandb", "mlruns", "lightning_logs"),
}
WORKING_MARKS = {"CACHEDIR.TAG", "pyvenv.cfg"}  # files that say so of their folder

Parts = tuple[str, ...]  # a path from the top of a listing


def is_hidden(name: str) -> bool:
    is_excels_lock = name.startswith("~$") and formats.has_suffix(name, formats.WORKBOOKS)
    is_made = name.endswith((formats.HEAT_MAP_SUFFIX, formats.DRAWING_SUFFIX, ".lrdata"))
    return name.startswith(".") or is_excels_lock or is_made or name.casefold() in WORKING_FOLDERS


@dataclass(frozen=True, slots=True)
class File:
    name: str
    fetch: Callable[[], Path | bytes]
    broken_link: bool = False

    @classmethod
    def at(cls, path: str | Path, *, broken_link: bool = False) -> "File":
        return cls(str(path), partial(Path, path), broken_link)

    @property
    def key(self) -> str:
        """The same however the path was written. Two links to one file stay two."""
        return unicodedata.normalize("NFC", os.path.abspath(self.name))  # noqa: PTH100

    def size(self) -> int:
        content = self.fetch()
        return content.stat().st_size if isinstance(content, Path) else len(content)

    def read(self) -> bytes:
        """All of a table or another file of labels."""
        try:
            content = self.fetch()
            size = content.stat().st_size if isinstance(content, Path) else len(content)
            limits.MANIFEST_BYTES.check(size, self.name)
            return content.read_bytes() if isinstance(content, Path) else content
        except OSError as error:
            raise DataError(f"{self.name} cannot be read: {cause(error)}") from error


def decoded(raw: bytes, encoding: str | None, name: object) -> str:
    try:
        return raw.decode(encoding or "utf-8-sig").removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise DataError(
            f"{name} cannot be read as {encoding or 'UTF-8'}: {cause(error)}. "
            "Name its encoding with --encoding, such as cp1252, utf-16, cp437 or gbk."
        ) from error


@dataclass(frozen=True)
class Listing:
    name: str
    folder: Path | None  # where it is, if on disk
    images: dict[Parts, File]
    others: dict[Parts, File]
    folders: set[Parts]
    hidden: int
    is_packed: bool  # and so perhaps with a folder above the rest
    masks: int = 0

    @classmethod
    def of(
        cls, name: str, folder: Path | None, entries: dict[Parts, File | None], hidden: int
    ) -> "Listing":
        """A folder's entry is None. A folder's own files come before those of its folders."""
        working = {path[:-1] for path in entries if path[1:] and path[-1] in WORKING_MARKS}
        images, others, folders = {}, {}, set()
        for path in sorted(entries, key=lambda path: (path[:-1], path[-1])):
            file = entries[path]
            if working and any(path[: n + 1] in working for n in range(len(path))):
                hidden += bool(file)
            elif file is None:
                folders.add(path)
            elif file.broken_link or formats.has_suffix(path[-1], formats.IMAGES):
                images[path] = file
            else:
                others[path] = file
        return cls(name, folder, images, others, folders, hidden, is_packed=folder is None)

    def under(self, name: str) -> "Listing":
        """The images and folders in one of its folders."""
        return replace(
            self,
            name=str(self.folder / name) if self.folder else f"{self.name}: {name}",
            folder=self.folder and self.folder / name,
            images={p[1:]: file for p, file in self.images.items() if p[1:] and p[0] == name},
            folders={path[1:] for path in self.folders if path[1:] and path[0] == name},
            others={p[1:]: file for p, file in self.others.items() if p[1:] and p[0] == name},
        )

    def notes(self) -> list[str]:
        skipped = {"hidden or non-image item": self.hidden + len(self.others)}
        skipped["mask or thumbnail image"] = self.masks
        names = [file.name for file in self.others.values()]
        notes = [f"Skipped {counted(count, what)}." for what, count in skipped.items() if count]
        notes += formats.unread_notes(names)
        if zips := [name for name in names if formats.has_suffix(name, formats.ZIPS)]:
            notes.append(f"Did not look inside {listed(zips)}. To use one, name it or unpack it.")
        return notes


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def normal(parts: Iterable[str]) -> Parts:
    """A name keeps its look but may change its Unicode form on the way from another system."""
    return tuple(unicodedata.normalize("NFC", part) for part in parts)


def list_folder(root: Path) -> Listing:
    entries: dict[Parts, File | None] = {}
    visits: Counter[Path] = Counter()

    def visit(folder: Path, path: Parts, above: Sequence[Path]) -> int:
        """Gives the number of hidden items."""
        real, hidden = folder.resolve(), 0
        if real in above:
            raise DataError(f"{folder} is a link back to {real}, which makes a loop.")
        visits[real] += 1
        limits.LINKS.check(visits[real], str(real))
        limits.NESTING.check(len(above), str(folder))
        try:
            found = list(os.scandir(folder))
        except FileNotFoundError:  # A watched folder changes while it is listed.
            return 0
        for entry in found:
            place = (*path, entry.name)
            if is_hidden(entry.name):
                hidden += 1
            elif entry.is_dir():
                entries[place] = None
                hidden += visit(folder / entry.name, place, (*above, real))
            elif entry.is_symlink() and not Path(entry).exists():
                entries[place] = File.at(entry.path, broken_link=True)
            elif entry.is_file() or formats.has_suffix(entry.name, formats.IMAGES):
                entries[place] = File.at(entry.path)
            else:  # a pipe, which a search for labels would wait on for ever
                hidden += 1
        return hidden

    try:
        hidden = visit(root, (), ())
    except OSError as error:
        reason = "its links form a loop" if error.errno == errno.ELOOP else cause(error)
        raise DataError(f"{error.filename} cannot be read: {reason}") from error
    return Listing.of(str(root), root, entries, hidden)
