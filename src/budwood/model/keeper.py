"""Between a model's folder and its method in memory: one to read from, or a draft to change."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from budwood import config
from budwood.backbones import choose_device
from budwood.backbones.patches import Patches
from budwood.config import PATCHES, MethodName
from budwood.data import Source, native_size
from budwood.errors import BudwoodError, ModelError
from budwood.model.draft import Draft
from budwood.model.dssae import StoredDSSAE
from budwood.model.methods import Method
from budwood.model.restoring import Restorer
from budwood.progress import Progress
from budwood.store import (
    BackboneRecord,
    Contents,
    Folder,
    Manifest,
    TensorFile,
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
        self._restorer = Restorer(self.device, backbone)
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
            self._restorer.pretrained(name, self._image_size or config.DEFAULT_IMAGE_SIZE)
        elif self.method_name() == "experts" and self._image_size:
            Patches.check_size(self._image_size)

    def read(self) -> Opened:
        """The current revision. It is never changed, so any number of threads may use it."""
        with self._lock:
            return self.folder.reading(self._open)

    def _open(self, manifest: Manifest) -> Opened:
        if not self._opened or self._opened.manifest is not manifest:
            self._opened = Opened(manifest, self.restore(manifest))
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
                method = self.restore(basis, learns=True)
            yield Draft(self.folder, method, basis, basis)

    def restore(self, manifest: Manifest, *, learns: bool = False) -> Method:
        earlier = self._opened.method if self._opened else None
        return self._restorer.restore(self._as_wished(manifest), learns=learns, earlier=earlier)

    def _current(self) -> Manifest:
        return self._as_wished(self.folder.current())

    def _as_wished(self, manifest: Manifest) -> Manifest:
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
            loaded = self._restorer.pretrained(name, start.image_size)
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
