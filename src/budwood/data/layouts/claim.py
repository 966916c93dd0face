"""What a recogniser is shown, and what it answers."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

from budwood.data.labels import class_name, untagged
from budwood.data.layouts import class_folders
from budwood.data.listing import File, Listing, Parts, stem
from budwood.data.samples import Source
from budwood.data.splits import SplitRequest, split_in
from budwood.data.tables.columns import Columns
from budwood.data.tables.manifest import Entry, placed, read_split
from budwood.data.tables.references import Index, Locator
from budwood.errors import DataError
from budwood.wording import counted


@dataclass(frozen=True)
class Claim:
    """Where the labels are. If they cannot be used, `read` is the reason."""

    found: str
    read: Callable[[SplitRequest], Source] | str


@dataclass
class Search:
    listing: Listing
    columns: Columns
    passed_over: list[str] = field(default_factory=list)  # why files gave no labels

    @cached_property
    def index(self) -> Index:
        return Index(lambda: self.listing)

    @cached_property
    def names(self) -> set[str]:
        return {name for path in self.listing.images for name in names_of(path[-1]) if name}

    @cached_property
    def sidecars(self) -> dict[Parts, File]:
        """The files that are named after an image."""
        kinds, files = (".cls", ".json", ".txt", ".xml"), self.listing.others.items()
        return {p: file for p, file in files if p[-1].endswith(kinds) and stem(p[-1]) in self.names}

    @cached_property
    def by_folder(self) -> dict[str, str]:
        """Each image's label by its file's key, if there are class folders."""
        labels: dict[str, str] = {}
        try:
            for part in class_folders.splits(self.listing)[0].values():
                classes = class_folders.classes(part)
                for name in classes.keys() - untagged(classes):
                    labels |= dict.fromkeys((file.key for file in classes[name]), class_name(name))
        except DataError:
            return {}
        return labels

    @cached_property
    def has_no_classes(self) -> bool:
        """Whether the folders, if any, could as well be one collection, as day1 and day2 could."""
        return len({re.sub(r"(?<=\D)\d+", "", name) for name in set(self.by_folder.values())}) < 2

    def locator(self, table: Parts) -> Locator:
        folder, home = self.listing.folder, table[:-1]
        return Locator(folder and folder.joinpath(*home), self.index, home, split_in(table))

    def claim(self, found: str, entries: list[Entry]) -> Claim | None:
        """None if the entries only repeat or number the class folders."""
        folders = {} if self.columns.images else self.by_folder
        pairs = {
            (folders[entry.file], entry.sample.label): entry.sample.name
            for entry in entries
            if entry.file in folders and entry.sample.label
        }
        by_label, classes = {label: folder for folder, label in pairs}, set(folders.values())
        differing = [pair for pair in pairs if pair[0] != pair[1]]
        is_one_to_one = 1 < len(by_label) == len(set(by_label.values())) == len(pairs)
        if is_one_to_one and all(map(str.isdigit, by_label)):
            entries = [entry.labelled(by_label.get(entry.sample.label or "")) for entry in entries]
        elif differing and not classes.isdisjoint(by_label):
            folder, label = differing[0]
            fault = f"{pairs[folder, label]} is labelled '{label}', and lies in the class folder"
            return Claim(found, f"{fault} '{folder}'. To use a table, name it with --labels.")
        elif differing or not folders:
            return Claim(found, partial(self.read, entries))
        holds_out = any(entry.split in ("val", "test") for entry in entries)
        adds_splits = holds_out and "" in class_folders.splits(self.listing)[0]
        return Claim(found, partial(self.read, entries)) if adds_splits else None

    def read(self, entries: list[Entry], request: SplitRequest, fewest_splits: int = 1) -> Source:
        source = read_split(placed(entries).__iter__, request, self.listing.name, fewest_splits)
        unlisted = {file.key for file in self.listing.images.values()} - {e.file for e in entries}
        note = f"Skipped {counted(len(unlisted), 'image')} that no table lists."
        return source.noting(note) if unlisted else source


def names_of(image: str) -> tuple[str, ...]:
    """WebDataset ends a name at its first dot, as in 1.left.jpg, and others add to the whole."""
    return stem(image), image.partition(".")[0], image
