"""A method that one writer may change. However often it is saved, it makes one revision."""

from dataclasses import dataclass

from budwood.model.methods import Method, StoredExperts
from budwood.store import BackboneRecord, Bookmark, Folder, Manifest


@dataclass
class Draft:
    folder: Folder
    method: Method
    basis: Manifest  # revision 0 before a model's first
    saved: Manifest

    def save(self, summary: str, bookmark: Bookmark | None = None) -> None:
        contents = self.method.contents()
        is_empty_start = not contents.experts and not self.saved.revision
        is_same = contents.same_as(self.saved.contents) and self._backbone() == self.saved.backbone
        was_cut_short = bool(self.saved.bookmark and self.saved.bookmark.rewind)
        is_mended = was_cut_short and bookmark is not None and not bookmark.rewind
        if not is_empty_start and (is_mended or not is_same):
            revision = self.basis.revision + 1
            fields = {"revision": revision, "summary": summary, "backbone": self._backbone()}
            manifest = self.basis.model_copy(
                update={**fields, "contents": contents, "bookmark": bookmark}
            )
            self.folder.commit(manifest)
            self.saved = manifest

    def _backbone(self) -> BackboneRecord | None:
        """Under the name that it was loaded by, which is new if its folder has moved."""
        if self.basis.backbone and isinstance(self.method, StoredExperts):
            return self.basis.backbone.model_copy(update={"name": self.method.backbone.name})
        return None
