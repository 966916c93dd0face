"""The names in a folder or an archive, in one form, so that both follow the same rules."""

import errno
import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from budwood.data import formats, limits
from budwood.errors import DataError
from budwood.wording import cause, counted, listed

SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}

Parts = tuple[str, ...]  # a path from the top of a tree


def is_hidden(name: str) -> bool:
    is_excels_lock = name.startswith("~$") and formats.has_suffix(name, formats.WORKBOOKS)
    is_ours = name.endswith(formats.HEAT_MAP_SUFFIX)
    return name.startswith(".") or is_ours or is_excels_lock or name.casefold() in SYSTEM_FOLDERS


@dataclass(frozen=True, slots=True)
class File:
    name: str
    fetch: Callable[[], Path | bytes]
    broken_link: bool = False

    @classmethod
    def at(cls, path: str | Path) -> "File":
        return cls(str(path), partial(Path, path))

    def read(self) -> bytes:
        """All of a table or another file of labels."""
        try:
            content = self.fetch()
            size = content.stat().st_size if isinstance(content, Path) else len(content)
            limits.MANIFEST_BYTES.check(size, self.name)
            return content.read_bytes() if isinstance(content, Path) else content
        except OSError as error:
            raise DataError(f"{self.name} cannot be read: {cause(error)}") from error


@dataclass
class Tree:
    name: str
    images: dict[str, File] = field(default_factory=dict)
    folders: dict[str, "Tree"] = field(default_factory=dict)
    other_files: dict[str, File] = field(default_factory=dict)
    hidden: int = 0
    on_disk: bool = False
    guessed_encoding: str | None = None  # of an archive's names

    def walk(self, parts: Parts = ()) -> Iterator[tuple[Parts, "Tree"]]:
        yield parts, self
        for name, folder in sorted(self.folders.items()):
            yield from folder.walk((*parts, name))

    def all_images(self) -> Iterator[File]:
        return (image for _, folder in self.walk() for image in folder.images.values())

    def image_paths(self) -> Iterator[tuple[Parts, File]]:
        for parts, folder in self.walk():
            yield from (((*parts, name), file) for name, file in folder.images.items())

    def other_paths(self) -> Iterator[tuple[Parts, File]]:
        for parts, folder in self.walk():
            yield from (((*parts, name), file) for name, file in folder.other_files.items())

    def has_loose_images(self) -> bool:
        return any(not image.broken_link for image in self.images.values())

    def filled_folders(self) -> dict[str, "Tree"]:
        """The folders that hold an image at any depth, sorted by name."""
        return {name: tree for name, tree in sorted(self.folders.items()) if any(tree.all_images())}

    def skipped_notes(self) -> list[str]:
        skipped = sum(folder.hidden + len(folder.other_files) for _, folder in self.walk())
        notes = [f"Skipped {counted(skipped, 'hidden or non-image item')}."] if skipped else []
        return [*notes, *self.unread_notes()]

    def unread_notes(self) -> Iterator[str]:
        names = [file.name for _, file in self.other_paths()]
        yield from formats.unread_notes(names)
        if zips := [name for name in names if formats.has_suffix(name, formats.ZIPS)]:
            yield f"Did not look inside {listed(zips)}. To use one, name it or unpack it."


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def normal(parts: Sequence[str]) -> Parts:
    """A name keeps its look but may change its Unicode form on the way from another system."""
    return tuple(unicodedata.normalize("NFC", part) for part in parts)


def list_folder(folder: Path) -> Tree:
    try:
        return _list(folder, above=())
    except OSError as error:
        reason = "its links form a loop" if error.errno == errno.ELOOP else cause(error)
        raise DataError(f"{error.filename} cannot be read: {reason}") from error


def _list(folder: Path, above: tuple[Path, ...]) -> Tree:
    real = folder.resolve()
    if real in above:
        raise DataError(f"{folder} is a link back to {real}, which makes a loop.")
    limits.NESTING.check(len(above), str(folder))
    tree = Tree(str(folder), on_disk=True)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except FileNotFoundError:  # A watched folder changes while it is listed.
        return tree
    for entry in entries:
        if is_hidden(entry.name):
            tree.hidden += 1
        elif entry.is_dir():
            tree.folders[entry.name] = _list(folder / entry.name, (*above, real))
        elif entry.is_symlink() and not Path(entry).exists():
            tree.images[entry.name] = File(entry.path, partial(Path, entry.path), broken_link=True)
        elif formats.has_suffix(entry.name, formats.IMAGES):
            tree.images[entry.name] = File.at(entry.path)
        elif entry.is_file():
            tree.other_files[entry.name] = File.at(entry.path)
        else:  # a pipe, which a search for labels would wait on for ever
            tree.hidden += 1
    return tree
