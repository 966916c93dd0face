"""Between a model's folder and its method in memory: one to read from, or a draft to change."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from budwood import config
from budwood.backbones import Backbone, choose_device, load_backbone
from budwood.backbones.patches import Patches
from budwood.config import PATCHES, MethodName
from budwood.data import Source, native_size
from budwood.errors import BackboneError, BudwoodError, ModelError
from budwood.model.dssae import StoredDSSAE
from budwood.model.methods import Method, StoredExperts
from budwood.model.task_checks import SHARED, sizes_of
from budwood.progress import Progress
from budwood.store import (
    BackboneRecord,
    Bookmark,
    Contents,
    Folder,
    Manifest,
    TensorFile,
    dssae_forms,
    forms,
)

SMALLEST_NATIVE_SIZE = 8


class Opened(NamedTuple):
    manifest: Manifest
    method: Method


class Start(NamedTuple):
    """What a method is made from when the folder holds no model yet."""

    images: Callable[[], Tensor]
    image_size: int
    seed: int


@dataclass
class Draft:
    """A method that one writer may change. However often it is saved, it makes one revision."""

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


class Keeper:
    """The backbone, size and method are wishes: they make a new model, or must match the old."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        backbone: str | None,
        image_size: int | None,
        method: MethodName | None,
        device: str | None,
        progress: Progress,
    ) -> None:
        if method is not None and method not in get_args(MethodName):
            choices = ", ".join(get_args(MethodName))
            raise BudwoodError(
                f"A model cannot store the method '{method}'. Choose from: {choices}."
            )
        largest = config.LARGEST_IMAGE_SIZE
        if image_size is not None and not 1 <= image_size <= largest:
            raise BudwoodError(f"The image size must be from 1 to {largest} px, not {image_size}.")
        self.folder, self.device, self.progress = Folder(path), choose_device(device), progress
        self._backbone_name, self._image_size, self._method = backbone, image_size, method
        self._backbones: dict[tuple[str, int], Backbone] = {}
        self._sizes: dict[Backbone, forms.Sizes] = {}
        self._opened: Opened | None = None
        self._lock = threading.Lock()

    def twin(self, device: str) -> "Keeper":
        """Another keeper of the same model, which shares no tensor with this one."""
        wishes = self._backbone_name, self._image_size, self._method
        return Keeper(self.folder.path, *wishes, device, self.progress)

    def method_name(self) -> MethodName:
        return self._current().method if self.folder.exists() else self._method or "experts"

    def image_size(self, source: Source) -> int:
        """The model's, or the one that it would be made with for these images."""
        if self.folder.exists():
            return self._current().image_size
        if self._image_size:
            return self._image_size
        if self._is_pretrained():
            return config.DEFAULT_IMAGE_SIZE
        return max(SMALLEST_NATIVE_SIZE, min(config.LARGEST_NATIVE_SIZE, native_size(source)))

    def check(self) -> None:
        """Refuse now what a draft would refuse, before any images are read."""
        self.folder.require_room()
        if self.folder.exists():
            self.read()
        elif self._is_pretrained():
            name = self._backbone_name or config.DEFAULT_BACKBONE
            self._pretrained(name, self._image_size or config.DEFAULT_IMAGE_SIZE)
        elif self.method_name() == "experts" and self._image_size:
            Patches.check_size(self._image_size)

    def read(self) -> Opened:
        """The current revision. It is never changed, so any number of threads may use it."""
        with self._lock:
            return self.folder.reading(self._open)

    def _open(self, manifest: Manifest) -> Opened:
        if not self._opened or self._opened.manifest is not manifest:
            method = self.restore(self.as_wished(manifest), manifest.contents)
            self._opened = Opened(manifest, method)
        return self._opened

    @contextmanager
    def draft(self, start: Start | None = None) -> Iterator[Draft]:
        if start is None:
            self._current()
        with self.folder.writing(self.progress):
            basis = self._first(start) if start and not self.folder.exists() else self._current()
            if start and start.image_size != basis.image_size:
                raise ModelError(f"Another writer made the model, at {basis.image_size} px.")
            if start and basis.revision == 0 and basis.method != "experts":
                method: Method = StoredDSSAE.start(
                    basis.method, start.images(), start.seed, self.device
                )
            else:
                method = self.restore(basis, basis.contents, learns=True)
            yield Draft(self.folder, method, basis, basis)

    def restore(self, manifest: Manifest, contents: Contents, learns: bool = False) -> Method:
        if manifest.backbone is None:
            dssae_forms.expect(contents, manifest.image_size)
            return StoredDSSAE.restore(manifest.method, contents, self.device, learns)
        for role in SHARED.keys() & contents.shared.keys():
            contents.shared[role].expect(partial(forms.check, forms=SHARED[role]))
        backbone = self._backbone(manifest.backbone, manifest.image_size, contents)
        for expert in contents.experts:
            if backbone not in self._sizes:
                self._sizes[backbone] = sizes_of(backbone)
            forms.expect(expert, self._sizes[backbone])
        last = self._opened.method if self._opened else None
        is_reusable = isinstance(last, StoredExperts) and last.backbone is backbone
        loaded = last.experts.values() if is_reusable else ()  # type: ignore[union-attr]
        return StoredExperts(backbone, contents, loaded)

    def _current(self) -> Manifest:
        return self.as_wished(self.folder.current())

    def as_wished(self, manifest: Manifest) -> Manifest:
        for what, wish, fact in (
            ("image size", self._image_size, manifest.image_size),
            ("method", self._method, manifest.method),
        ):
            if wish not in (None, fact):
                raise ModelError(f"The model's {what} is {fact}, and cannot change to {wish}.")
        return manifest

    def _first(self, start: Start) -> Manifest:
        backbone, contents = None, Contents()
        if self._is_pretrained():
            name = self._backbone_name or config.DEFAULT_BACKBONE
            loaded = self._pretrained(name, start.image_size)
            backbone = BackboneRecord(name=loaded.name, fingerprint=loaded.fingerprint)
        elif self.method_name() == "experts":
            patches = Patches.fit(start.images(), torch.Generator().manual_seed(start.seed))
            filters = TensorFile.of(patches.state_dict())
            backbone = BackboneRecord(name=PATCHES, fingerprint=filters.sha256)
            contents = Contents(shared={PATCHES: filters})
        return Manifest.model_construct(
            revision=0,
            summary="",
            method=self.method_name(),
            backbone=backbone,
            image_size=start.image_size,
            contents=contents,
        )

    def _is_pretrained(self) -> bool:
        return self.method_name() == "experts" and self._backbone_name != PATCHES

    def _backbone(self, record: BackboneRecord, image_size: int, contents: Contents) -> Backbone:
        """Under another name, such as a folder's new path, it must still be the same weights."""
        name = self._backbone_name or record.name
        refusal = f"The model's backbone is {record.name}, and cannot change to {name}"
        if (name == PATCHES) != (record.name == PATCHES):
            raise BackboneError(f"{refusal}.")
        if name == PATCHES:
            key = record.fingerprint, image_size
            if key not in self._backbones:
                filters = contents.shared[PATCHES].load()
                self._backbones[key] = Patches(filters, image_size).freeze(self.device)
            return self._backbones[key]
        backbone = self._pretrained(name, image_size)
        if backbone.fingerprint == record.fingerprint:
            return backbone
        if backbone.name == record.name:
            raise BackboneError(f"The weights of {name} have changed since the model was made.")
        raise BackboneError(f"{refusal}, which has other weights.")

    def _pretrained(self, name: str, image_size: int) -> Backbone:
        if (name, image_size) not in self._backbones:
            backbone = load_backbone(name, image_size, self.device)
            self._backbones[name, image_size] = self._backbones[backbone.name, image_size] = (
                backbone
            )
        return self._backbones[name, image_size]
