"""The names in a folder or a zip, in one form, so that both follow the same rules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from budwood.data.images import SUFFIXES
from budwood.wording import counted

SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.casefold() in SYSTEM_FOLDERS


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


@dataclass(frozen=True, slots=True)
class File:
    name: str
    fetch: Callable[[], object]
    broken_link: bool = False


@dataclass
class Tree:
    name: str
    images: list[File] = field(default_factory=list)
    folders: dict[str, "Tree"] = field(default_factory=dict)
    other_files: list[str] = field(default_factory=list)
    hidden: int = 0

    def walk(self) -> Iterator["Tree"]:
        yield self
        for _, folder in sorted(self.folders.items()):
            yield from folder.walk()

    def all_images(self) -> Iterator[File]:
        return (image for folder in self.walk() for image in folder.images)

    def has_loose_images(self) -> bool:
        return any(not image.broken_link for image in self.images)

    def filled_folders(self) -> dict[str, "Tree"]:
        """The folders that hold an image at any depth, sorted by name."""
        return {name: tree for name, tree in sorted(self.folders.items()) if any(tree.all_images())}

    def skipped_notes(self) -> list[str]:
        skipped = sum(folder.hidden + len(folder.other_files) for folder in self.walk())
        return [f"Skipped {counted(skipped, 'hidden or non-image item')}."] if skipped else []
