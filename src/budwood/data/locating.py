"""Where a source's images lie on disk, so that another machine can be told to read them."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from budwood.data.samples import Located, Positions, Sample, Source
from budwood.errors import DataError


class Entry(NamedTuple):
    name: str
    label: str | None
    path: str | None
    fault: str = ""  # of one that has no path


@dataclass(frozen=True)
class ImageFiles(Located):
    entries: list[Entry]
    folder: str  # that relative paths start at

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Sample]:
        for name, label, path, fault in self.entries:
            yield (
                Sample.bad(name, fault) if path is None else Sample.of(name, label, self._at(path))
            )

    def at(self, positions: Positions) -> Located:
        return replace(self, entries=[self.entries[at] for at in positions.tolist()])

    def name(self, position: int) -> str:
        return self.entries[position].name

    def files(self) -> list[str]:
        return [self._at(entry.path) for entry in self.entries if entry.path is not None]

    def _at(self, path: str) -> str:
        return os.path.join(self.folder, path)  # noqa: PTH118 (pathlib takes five times as long)


def locate(source: Source) -> Source:
    """With `located`, unless some of its images are in memory, in an archive or cut from others."""
    if source.located is not None or source.boxed:
        return source
    if any(part.located is not None for part in source.parts):
        return replace(source, located=Source.joined([*map(locate, source.parts)]).located)
    entries = []
    try:
        for sample in source:
            if (entry := _entry_of(sample)) is None:
                return source
            entries.append(entry)
    except DataError:  # A table that is damaged midway says so when its rows are read.
        return source
    return replace(source, located=ImageFiles(entries, os.getcwd()))  # noqa: PTH109


def stamp_of(files: Iterable[str]) -> str:
    """Equal wherever, and for as long as, these files are evidently the same. None is opened."""

    def state(file: str) -> tuple[int, int, bool] | None:
        try:
            status = os.stat(file)  # noqa: PTH116
        except (OSError, ValueError):
            return None
        return status.st_size, status.st_mtime_ns, os.access(file, os.R_OK)

    return hashlib.sha256(repr([*map(state, files)]).encode()).hexdigest()


def _entry_of(sample: Sample) -> Entry | None:
    try:
        content = sample.fetch()
    except DataError as error:
        return Entry(sample.name, None, None, str(error))
    if not isinstance(content, str | os.PathLike):
        return None
    path = os.path.expanduser(content)  # noqa: PTH111
    return Entry(sample.name, sample.label, sample.name if path == sample.name else path)
