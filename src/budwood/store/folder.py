"""A model's folder. Renaming one file over manifest.json is the only step that changes it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISREG
from typing import TypeVar

from budwood.errors import ModelError
from budwood.paths import expanded
from budwood.progress import Progress, silent
from budwood.store import atomic
from budwood.store.manifest import Manifest

KEPT_REVISIONS = 10  # the current one included
MOST_MANIFEST_BYTES = 100_000_000
LOCK = ".lock"
OURS = re.compile(rf"(\d+\.json|[0-9a-f]{{64}}\.safetensors)({re.escape(atomic.UNFINISHED)})?")

Result = TypeVar("Result")


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expanded(path).absolute()
        self.manifest = self.path / "manifest.json"
        self.revisions = self.path / "revisions"
        self.tensors = self.path / "tensors"
        self.committed: Manifest | None = None  # the last by this object, whoever wrote since
        self._parsed: dict[Path, tuple[bytes, Manifest]] = {}

    def exists(self) -> bool:
        return self.manifest.is_file()

    def current(self) -> Manifest:
        """The current revision: the same object for as long as the file stays the same."""
        if not self.exists():
            raise ModelError(f"There is no model in {self.path}. Make one with `learn`.")
        return self._read(self.manifest)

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
        manifests = []
        for number in range(revision - 1, max(0, revision - KEPT_REVISIONS), -1):
            try:
                manifests.append(self._read(self._past_path(number)))
            except FileNotFoundError:
                break
            except ModelError:
                if strict:
                    raise
                break
        return manifests[::-1]

    def require_room(self) -> None:
        """Refuse a path that holds anything but a model, or the start of one."""
        if self.exists() or not self.path.exists():
            return
        if not self.path.is_dir():
            raise ModelError(f"{self.path} is a file. A model is a folder.")
        ours = (self.tensors.name, self.manifest.name + atomic.UNFINISHED)
        for entry in sorted(self.path.iterdir()):
            if entry.name not in ours and not entry.name.startswith("."):
                raise ModelError(
                    f"{self.path} holds {entry.name} but no {self.manifest.name}, so it is no "
                    "model, or a damaged one. Choose a new or empty folder."
                )

    @contextmanager
    def writing(self, progress: Progress = silent) -> Iterator[None]:
        """Be the only writer, after waiting for any other. Readers need no lock."""
        from filelock import FileLock, Timeout  # slow to import, and `info` has no use for it

        self.require_room()
        for part in (self.tensors, self.revisions):
            if part.is_symlink():  # Pruning would remove files that are not this model's.
                raise ModelError(
                    f"{part} is a link. Put the folder itself there to change the model."
                )
        lock = FileLock(self.path / LOCK)
        with self._reporting_faults():
            self.tensors.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                progress("Waiting for another writer", 0, None)
                lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def commit(self, manifest: Manifest) -> None:
        """Make this the current revision. With the current one's number, it takes its place."""
        with self._reporting_faults():
            try:
                for file in manifest.files():
                    file.save(self.tensors)
                if self.exists() and (revision := self.current().revision) < manifest.revision:
                    self.revisions.mkdir(exist_ok=True)
                    atomic.write(self._past_path(revision), self.manifest.read_bytes())
                atomic.write(self.manifest, manifest.to_bytes())
                self.committed = manifest
            finally:
                self._prune()  # After a fault too, which gives a full disk its space back.

    def undo(self) -> Manifest:
        revision = self.current().revision
        previous = self._past_path(revision - 1)
        if revision == 1 or not previous.exists():
            raise ModelError(f"There is nothing to undo: revision {revision} is the oldest kept.")
        self._read(previous)  # refuses a damaged one
        with self._reporting_faults():
            atomic.move(previous, self.manifest)
            self._prune()
        return self.current()

    def _prune(self) -> None:
        kept: set[Path] = set()
        if self.exists():
            current = self.current()
            try:
                past = self.past(current.revision, strict=True)
            except ModelError:
                return  # There is no telling which files a damaged revision needs.
            kept = {self._past_path(manifest.revision) for manifest in past}
            names = {file.name for manifest in (*past, current) for file in manifest.files()}
            kept |= {self.tensors / name for name in names}
        # Revisions go first, so that none is ever left without its files.
        for path in (*self.revisions.glob("*"), *self.tensors.glob("*")):
            if path not in kept and OURS.fullmatch(path.name):
                path.unlink()
                self._parsed.pop(path, None)

    def _past_path(self, revision: int) -> Path:
        return self.revisions / f"{revision}.json"

    def _read(self, path: Path) -> Manifest:
        status = path.stat()
        if not S_ISREG(status.st_mode) or status.st_size > MOST_MANIFEST_BYTES:
            raise ModelError(
                f"The model is damaged: {path} is no file of at most {MOST_MANIFEST_BYTES:,} bytes."
            )
        content = path.read_bytes()
        parsed = self._parsed.get(path)
        if parsed is None or parsed[0] != content:
            parsed = self._parsed[path] = content, Manifest.from_bytes(content, path, self.tensors)
        return parsed[1]

    @contextmanager
    def _reporting_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ModelError(f"Cannot write to {self.path}: {error.strerror or error}.") from error
