"""A model's folder. Renaming one file over manifest.json is the only step that changes it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISREG
from typing import TypeVar

from budwood import atomic
from budwood.errors import ModelError
from budwood.paths import expanded
from budwood.progress import Progress, silent
from budwood.store.locking import acquire_lock
from budwood.store.manifest import Manifest
from budwood.store.records import NewerFormatError

KEPT_REVISIONS = 10  # the current one included
MOST_MANIFEST_BYTES = 100_000_000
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
        if self.exists():
            return self._read(self.manifest)
        if self._kept_revisions():
            raise ModelError(
                f"The model is damaged: {self.manifest} is missing. "
                "`undo` restores the newest whole revision."
            )
        raise ModelError(f"There is no model in {self.path}. Make one with `learn`.")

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
        if self._kept_revisions():
            self.current()  # says what is missing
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
        self.require_room()
        with self._locked(progress):
            yield

    @contextmanager
    def _locked(self, progress: Progress) -> Iterator[None]:
        for part in (self.tensors, self.revisions):
            if part.is_symlink():  # Pruning would remove files that are not this model's.
                raise ModelError(
                    f"{part} is a link. Put the folder itself there to change the model."
                )
        with self._reporting_faults():
            self.tensors.mkdir(parents=True, exist_ok=True)
            lock = acquire_lock(self.path, progress)
        try:
            yield
        finally:
            lock.release()

    def commit(self, manifest: Manifest, *, purge: bool = False) -> None:
        """Make this the current revision. With the current one's number, it takes its place.

        With `purge`, the earlier revisions lose every picture that this one does not keep.
        """
        with self._reporting_faults():
            try:
                for file in manifest.files():
                    file.save(self.tensors)
                if self.exists() and (revision := self.current().revision) < manifest.revision:
                    self.revisions.mkdir(exist_ok=True)
                    atomic.write(self._past_path(revision), self.manifest.read_bytes())
                # First, so that a command that is stopped can be run again.
                dropped = self._purge(manifest) if purge else set()
                atomic.write(self.manifest, manifest.to_bytes())
                self.committed = manifest
                for name in dropped:  # Pruning would wait while any revision is damaged.
                    self._remove(self.tensors / name)
            finally:
                self._prune()  # After a fault too, which gives a full disk its space back.

    def undo(self, checksum: str | None = None, progress: Progress = silent) -> Manifest:
        """Go back one revision or, from a damaged one, to the newest that is whole.

        Naming the revision by its checksum spares one that another writer has saved since.
        """
        if not self._kept_revisions():
            self.current()  # Taking the lock would make a folder where there is no model.
        with self._locked(progress):
            if checksum is not None and (current := self.current()).checksum != checksum:
                raise ModelError(
                    "Nothing was undone: the model has changed since, and is at revision "
                    f"{current.revision} ({current.summary})."
                )
            target = self._undo_target()
            with self._reporting_faults():
                atomic.move(target, self.manifest)
                self._prune()
            return self.current()

    def _purge(self, manifest: Manifest) -> set[str]:
        """The names of the files that no revision needs any more."""
        pictures = manifest.contents.pictures()
        before, after = set[str](), {file.name for file in manifest.files()}
        for path in map(self._past_path, self._kept_revisions()):
            with suppress(ModelError):  # A damaged one must not shelter the others' pictures.
                past = self._read(path)
                if (purged := past.keeping(pictures)).checksum != past.checksum:
                    atomic.write(path, purged.to_bytes())
                before.update(file.name for file in past.files())
                after.update(file.name for file in purged.files())
        return before - after

    def _undo_target(self) -> Path:
        earlier, faults = self._kept_revisions(), []
        try:
            revision = self.current().revision
        except ModelError as error:
            if isinstance(error, NewerFormatError) or not earlier:
                raise
        else:
            if revision - 1 not in earlier:
                raise ModelError(
                    f"There is nothing to undo: revision {revision} is the oldest kept."
                )
            earlier = [number for number in earlier if number < revision]
        for path in map(self._past_path, earlier):
            if (fault := self._fault_in(path)) is None:
                return path
            faults.append(fault)
            if len(faults) == 1 and self.exists() and self._fault_in(self.manifest) is None:
                break  # A whole revision is given up only for the one before it.
        raise ModelError(f"Nothing was undone. {faults[0]}")

    def _fault_in(self, revision: Path) -> ModelError | None:
        try:
            verify_files([self._read(revision)])
        except NewerFormatError:
            raise
        except ModelError as error:
            return error
        return None

    def _kept_revisions(self) -> list[int]:
        """Their numbers, newest first."""
        stems = (path.stem for path in self.revisions.glob("*.json"))
        return sorted(
            (int(stem) for stem in stems if re.fullmatch("[1-9][0-9]*", stem)), reverse=True
        )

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
                self._remove(path)

    def _remove(self, path: Path) -> None:
        with suppress(PermissionError):  # Windows keeps an open file. A later turn will do.
            path.unlink(missing_ok=True)
        self._parsed.pop(path, None)

    def _past_path(self, revision: int) -> Path:
        return self.revisions / f"{revision}.json"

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

    @contextmanager
    def _reporting_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ModelError(f"Cannot write to {self.path}: {error.strerror or error}.") from error


def verify_files(manifests: Iterable[Manifest]) -> None:
    """Read each of their files once, against its hash."""
    for file in {file.name: file for each in manifests for file in each.files()}.values():
        file.read()
