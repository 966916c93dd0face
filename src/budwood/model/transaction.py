"""A method that one writer may change. However often it is saved, it makes one revision."""

from datetime import UTC, datetime
from typing import Any

from budwood.model import pinning
from budwood.model.finding.stored import narrowed
from budwood.model.methods.base import Method, StreamSettings
from budwood.progress import Progress
from budwood.store import Bookmark, Folder, Manifest
from budwood.store.manifest import PinnedRecord
from budwood.store.promises import with_subjects


class Transaction:
    def __init__(self, folder: Folder, method: Method, basis: Manifest, progress: Progress) -> None:
        self.folder, self.method, self.progress = folder, method, progress
        self.basis = basis  # revision 0 before a model's first
        self.saved = basis
        self.purges = False  # whether other revisions lose the pictures that this one drops
        self.finder = basis.finder  # It loses whichever classes the experts lose.
        self._amendments: dict[str, Any] = {}

    def amend(self, **fields: Any) -> None:
        """Set fields of the manifest. That is a change to save, even if the method has none."""
        self._amendments |= fields

    def apply(self, settings: StreamSettings) -> None:
        """A lower limit of pictures holds for the earlier and the undone revisions too."""
        self.method.apply(settings)
        if (most := settings.keep) is not None:
            others = self.basis, *self.folder.undone()
            self.purges |= any(most < each.contents.keep for each in others)

    def forget_undone(self, label: str | None, task: str | None) -> bool:
        """Purge the pictures if only undone revisions have this class or task, and say whether."""

        def has_it(manifest: Manifest) -> bool:
            classes = manifest.contents.classes(task)
            return bool(classes) and label in (None, *classes)

        if is_undone := not has_it(self.basis) and any(map(has_it, self.folder.undone())):
            self.folder.purge()
        return is_undone

    def save(self, summary: str, bookmark: Bookmark | None = None, *, is_last: bool = True) -> None:
        """Commit, unless nothing has changed. Only the last is scored on the pinned images."""
        contents = self.method.contents()
        self.finder = narrowed(self.finder, contents.classes())
        fields = {
            "contents": contents,
            "backbone": self.method.backbone_record,
            "finder": self.finder,
        }
        changed = self.saved.model_copy(update=self._amendments | fields)
        if changed.promises:
            changed = changed.model_copy(update={"promises": with_subjects(changed)})
        if changed.pinned:
            changed = changed.model_copy(update={"pinned": self._pinned(changed, is_last)})
        is_empty_start = not changed.contents.experts and not self.saved.revision
        was_cut_short = bool(self.saved.bookmark and self.saved.bookmark.rewind)
        is_mended = was_cut_short and bookmark is not None and not bookmark.rewind
        purges = self.purges or changed.contents.keep < self.basis.contents.keep
        if is_empty_start:
            return
        if is_mended or changed.model_dump() != self.saved.model_dump():
            erased = len(self.basis.contents.pictures() - changed.contents.pictures()) * purges
            place = {"revision": self.basis.revision + 1, "summary": summary, "bookmark": bookmark}
            now = datetime.now(UTC).replace(microsecond=0)
            # Validated, as it will be when it is read.
            manifest = Manifest.model_validate(
                dict(changed) | place | {"erased": erased, "time": now}
            )
            self.folder.commit(manifest, purge=purges)
            self.saved = manifest
        elif purges:
            self.folder.purge()

    def _pinned(self, changed: Manifest, is_last: bool) -> PinnedRecord:
        assert changed.pinned is not None
        is_same = changed.contents.model_dump() == self.saved.contents.model_dump()
        if is_same and changed.pinned.per_class is not None:
            return changed.pinned
        if is_last:
            return pinning.scored(changed, self.method, self.progress)
        return changed.pinned.model_copy(update={"accuracy": None, "per_class": None})
