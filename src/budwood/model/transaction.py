"""A method that one writer may change. However often it is saved, it makes one revision."""

from typing import Any

from budwood.model.methods.base import Method
from budwood.store import Bookmark, Folder, Manifest
from budwood.store.promises import with_subjects


class Transaction:
    def __init__(self, folder: Folder, method: Method, basis: Manifest) -> None:
        self.folder, self.method = folder, method
        self.basis = basis  # revision 0 before a model's first
        self.saved = basis
        self.purges = False  # whether earlier revisions lose the pictures that this one drops
        self._amendments: dict[str, Any] = {}

    def amend(self, **fields: Any) -> None:
        """Set fields of the manifest. That is a change to save, even if the method has none."""
        self._amendments |= fields

    def save(self, summary: str, bookmark: Bookmark | None = None) -> None:
        """Commit, unless nothing has changed."""
        fields = {"contents": self.method.contents(), "backbone": self.method.backbone_record}
        changed = self.saved.model_copy(update=self._amendments | fields)
        if changed.promises:
            changed = changed.model_copy(update={"promises": with_subjects(changed)})
        is_empty_start = not changed.contents.experts and not self.saved.revision
        was_cut_short = bool(self.saved.bookmark and self.saved.bookmark.rewind)
        is_mended = was_cut_short and bookmark is not None and not bookmark.rewind
        if not is_empty_start and (is_mended or changed.checksum != self.saved.checksum):
            place = {"revision": self.basis.revision + 1, "summary": summary, "bookmark": bookmark}
            manifest = Manifest.model_validate(dict(changed) | place)  # as it will be when read
            keeps_fewer = manifest.contents.keep < self.basis.contents.keep
            self.folder.commit(manifest, purge=self.purges or keeps_fewer)
            self.saved = manifest
