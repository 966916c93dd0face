"""The revisions in a model's folder: the current one, those before it, and those undone."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from stat import S_ISREG
from typing import TypeVar

from budwood import atomic
from budwood.errors import ModelError
from budwood.paths import expanded
from budwood.store.manifest import Manifest
from budwood.store.records import NewerFormatError

KEPT_REVISIONS = 10  # the current one included
MOST_MANIFEST_BYTES = 100_000_000

Result = TypeVar("Result")


class Revisions:
    """It only reads, and so needs no lock. `Folder` adds the writing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expanded(path).absolute()
        self.manifest = self.path / "manifest.json"
        self.revisions, self.future = self.path / "revisions", self.path / "undone"
        self.tensors = self.path / "tensors"
        self._parsed: dict[Path, tuple[bytes, Manifest]] = {}

    def exists(self) -> bool:
        return self.manifest.is_file()

    def current(self) -> Manifest:
        """The current revision: the same object for as long as the file stays the same."""
        if self.exists():
            return self._read(self.manifest)
        if self._kept_revisions():
            raise ModelError(
                f"The model is damaged: {self.manifest} is missing. "
                "`undo` restores the newest whole revision."
            )
        redo = ", or bring back the undone one with `redo`" if self._undone_paths(0) else ""
        raise ModelError(f"There is no model in {self.path}. Make one with `learn`{redo}.")

    def reading(self, read: Callable[[Manifest], Result]) -> Result:
        """`read` of the current revision, and of the next if a writer prunes it meanwhile."""
        while True:
            manifest = self.current()
            try:
                return read(manifest)
            except ModelError:
                if self.current() is manifest:
                    raise

    def past(self, revision: int, *, strict: bool = False) -> list[Manifest]:
        """The revisions that `undo` can reach from this one, oldest first.

        A damaged one ends them or, with `strict`, is an error.
        """
        return self._until_damaged(self._past_paths(revision), strict)[::-1]

    def undone(self) -> list[Manifest]:
        """The revisions that `redo` can reach, the next first. There need be no current one."""
        return self._until_damaged(self._undone_paths(self._revision()), strict=False)

    def _revision(self) -> int:
        """The current one's number, or 0 before the first lesson."""
        return self.current().revision if self.exists() or self._kept_revisions() else 0

    def _kept_revisions(self) -> list[int]:
        """Their numbers, newest first."""
        stems = (path.stem for path in self.revisions.glob("*.json"))
        return sorted(
            (int(stem) for stem in stems if re.fullmatch("[1-9][0-9]*", stem)), reverse=True
        )

    def _past_paths(self, revision: int) -> list[Path]:
        numbers = range(revision - 1, max(0, revision - KEPT_REVISIONS), -1)
        return list(takewhile(Path.exists, map(self._past_path, numbers)))

    def _undone_paths(self, revision: int) -> list[Path]:
        with suppress(FileNotFoundError):
            if self._undone_path(revision).read_bytes() != self._content():
                return []  # A change has taken that revision's place, and so ended those after it.
        return list(takewhile(Path.exists, map(self._undone_path, count(revision + 1))))

    def _past_path(self, revision: int) -> Path:
        return self.revisions / f"{revision}.json"

    def _undone_path(self, revision: int) -> Path:
        return self.future / f"{revision}.json"

    def _until_damaged(self, paths: Iterable[Path], strict: bool) -> list[Manifest]:
        manifests = []
        with suppress(FileNotFoundError, *[] if strict else [ModelError]):
            for path in paths:
                manifests.append(self._read(path))
        return manifests

    def _readable(self, path: Path) -> Manifest | None:
        return next(iter(self._until_damaged([path], strict=False)), None)

    def _fault_in(self, revision: Path) -> ModelError | None:
        try:
            verify_files([self._read(revision)])
        except NewerFormatError:
            raise
        except ModelError as error:
            return error
        return None

    def _content(self) -> bytes | None:
        """The manifest's bytes, damaged or not, up to the most that one may have."""
        if not self.exists():
            return None
        with atomic.patiently(lambda: self.manifest.open("rb")) as file:
            return file.read(min(MOST_MANIFEST_BYTES, os.fstat(file.fileno()).st_size))

    def _read(self, path: Path) -> Manifest:
        status = path.stat()
        if not S_ISREG(status.st_mode) or status.st_size > MOST_MANIFEST_BYTES:
            raise ModelError(
                f"The model is damaged: {path} is no file of at most {MOST_MANIFEST_BYTES:,} bytes."
            )
        content = atomic.patiently(path.read_bytes, atomic.PAUSES[:5])
        parsed = self._parsed.get(path)
        if parsed is None or parsed[0] != content:
            parsed = self._parsed[path] = content, Manifest.from_bytes(content, path, self.tensors)
        return parsed[1]


def verify_files(manifests: Iterable[Manifest]) -> None:
    """Read each of their files once, against its hash."""
    for file in {file.name: file for each in manifests for file in each.files()}.values():
        file.read()
