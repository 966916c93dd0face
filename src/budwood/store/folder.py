"""A model's folder. Renaming one file over manifest.json is the only step that changes it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from budwood import atomic
from budwood.errors import ModelError
from budwood.progress import Progress, silent
from budwood.store.locking import acquire_lock, has_expired
from budwood.store.manifest import Manifest
from budwood.store.records import NewerFormatError
from budwood.store.revisions import Revisions

if TYPE_CHECKING:
    from filelock import BaseFileLock

OURS = re.compile(rf"(\d+\.json|[0-9a-f]{{64}}\.safetensors)({re.escape(atomic.UNFINISHED)})?")


class Step(NamedTuple):
    """What `undo` or `redo` did."""

    revision: int  # the model's now; 0 before its first lesson
    change: Manifest | None  # the revision that went or came back; None if it was unreadable


class Folder(Revisions):
    committed: Manifest | None = None  # the last by this object, whoever wrote since
    # A writer's lock, and the manifest as that writer found or left it.
    _turn: "tuple[BaseFileLock, bytes | None] | None" = None

    def require_room(self) -> None:
        """Refuse a path that holds anything but a model, or the start of one."""
        if self.exists() or not self.path.exists():
            return
        if self._kept_revisions():
            self.current()  # says what is missing
        if not self.path.is_dir():
            raise ModelError(f"{self.path} is a file. A model is a folder.")
        ours = [*(part.name for part in self._parts), self.manifest.name + atomic.UNFINISHED]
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

    def commit(self, manifest: Manifest, *, purge: bool = False) -> None:
        """Make this the current revision. With the current one's number, it takes its place.

        With `purge`, the earlier revisions lose every picture that this one does not keep.
        """
        self._require_turn()
        with self._reporting_faults():
            try:
                for file in manifest.files():
                    file.save(self.tensors)
                self._require_turn()
                if 0 < (revision := self._revision()) < manifest.revision:
                    self._set_aside(self._past_path(revision))
                if purge:  # First, so that a command that is stopped can be run again.
                    self._purge(manifest)
                atomic.write(self.manifest, content := manifest.to_bytes())
                self.committed, self._turn = manifest, self._turn and (self._turn[0], content)
                self._remove_all(self.future.glob("*"))
            finally:
                self._prune()  # After a fault too, which gives a full disk its space back.

    def purge(self) -> None:
        """The other revisions, undone ones too, lose every picture that the current one lacks."""
        self._require_turn()
        with self._reporting_faults():
            self._purge(self.current())
            self._prune()

    def undo(self, checksum: str | None = None, progress: Progress = silent) -> Step:
        """Go back one revision or, from a damaged one, to the newest that is whole.

        Naming the revision by its checksum spares one that another writer has saved since.
        """
        if not self._kept_revisions():
            self.current()  # Taking the lock would make a folder where there is no model.
        with self._locked(progress), self._reporting_faults():
            if checksum is not None and (current := self.current()).checksum != checksum:
                raise ModelError(
                    "Nothing was undone: the model has changed since, and is at revision "
                    f"{current.revision} ({current.summary})."
                )
            leaving = self._readable(self.manifest)
            if leaving and leaving.revision == 1:
                self._require_turn()
                self.future.mkdir(exist_ok=True)
                atomic.move(self.manifest, self._undone_path(1))
            else:
                aside = self._undone_path(leaving.revision) if leaving else None
                self._restore(self._undo_target(), aside)
            return Step(self._revision(), leaving)

    def redo(self, checksum: str | None = None, progress: Progress = silent) -> Step:
        """Take back the last `undo`. A checksum names the revision that is meant to come back."""
        if not self._undone_paths(0):
            self.current()
        with self._locked(progress), self._reporting_faults():
            revision = self._revision()
            if not (paths := self._undone_paths(revision)):
                raise ModelError(
                    "There is nothing to redo: nothing was undone since the last change."
                )
            if fault := self._fault_in(paths[0]):
                raise ModelError(f"Nothing was redone. {fault}")
            coming = self._read(paths[0])
            if checksum not in (None, coming.checksum):
                raise ModelError(
                    "Nothing was redone: the model has changed since, and the next to come back "
                    f"is revision {coming.revision} ({coming.summary})."
                )
            self._restore(paths[0], self._past_path(revision) if revision else None)
            return Step(coming.revision, coming)

    @contextmanager
    def _locked(self, progress: Progress) -> Iterator[None]:
        for part in self._parts:
            if part.is_symlink():  # Pruning would remove files that are not this model's.
                raise ModelError(
                    f"{part} is a link. Put the folder itself there to change the model."
                )
        with self._reporting_faults():
            self.tensors.mkdir(parents=True, exist_ok=True)
            lock = acquire_lock(self.path, progress)
        try:
            with self._reporting_faults():
                self._turn = lock, self._content()
                self._prune()  # What a killed writer left, even if this one comes to nothing.
            yield
        finally:
            self._turn = None
            lock.release()

    def _require_turn(self) -> None:
        """A lease is renewed now and then, so a writer that wakes may not know of its loss yet."""
        if self._turn and (has_expired(self._turn[0]) or self._turn[1] != self._content()):
            raise ModelError(
                f"Nothing was saved: this writer lost its turn at {self.path}, as happens after a "
                "long pause, and another may have changed the model. Run the command again."
            )

    def _set_aside(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        atomic.write(path, self.manifest.read_bytes())

    def _restore(self, revision: Path, aside: Path | None) -> None:
        """Make a kept revision the current one, which goes `aside`."""
        self._require_turn()
        if aside:
            self._set_aside(aside)
        atomic.move(revision, self.manifest)
        self._turn = self._turn and (self._turn[0], self._content())
        self._prune()

    def _purge(self, manifest: Manifest) -> None:
        pictures = manifest.contents.pictures()
        past = map(self._past_path, self._kept_revisions())
        for path in (*past, *self._undone_paths(self._revision())):
            if other := self._readable(path):  # A damaged one must not shelter the rest.
                purged = other.keeping(pictures).pinning_only(manifest.pinned)
                if purged.model_dump() != other.model_dump():
                    atomic.write(path, purged.to_bytes())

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

    def _prune(self) -> None:
        try:
            self._require_turn()
            revision = self._revision()
        except ModelError:
            return
        paths = [*self._past_paths(revision), *self._undone_paths(revision)]
        manifests = [self._readable(path) for path in (*paths, *[self.manifest] * bool(revision))]
        needed = {file.name for each in manifests if each for file in each.files()}
        # Revisions go first, so that none is ever left without its files.
        self._remove_all({*self.revisions.glob("*"), *self.future.glob("*")} - {*paths})
        unneeded = (path for path in self.tensors.glob("*") if path.name not in needed)
        # There is no telling which files a damaged revision needs, but it can do without pictures.
        self._remove_all(unneeded if all(manifests) else filter(_is_picture, unneeded))

    def _remove_all(self, paths: Iterable[Path]) -> None:
        """The highest numbers first, which `_undone_paths` relies on after a kill."""
        for path in sorted(paths, key=lambda path: (len(path.name), path.name), reverse=True):
            if OURS.fullmatch(path.name):
                with suppress(PermissionError):  # Windows keeps an open file. A later turn will do.
                    path.unlink(missing_ok=True)
                self._parsed.pop(path, None)

    @property
    def _parts(self) -> tuple[Path, ...]:
        return self.tensors, self.revisions, self.future

    @contextmanager
    def _reporting_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ModelError(f"Cannot write to {self.path}: {error.strerror or error}.") from error


def _is_picture(path: Path) -> bool:
    """By the name of the first tensor, which follows the length of the header."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(15)[8:] == b'{"jpeg"'
    return False
