"""Between a model's folder and its method in memory: one to read, or one in a transaction."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice

from budwood import config
from budwood.backbones import choose_device, is_usable_here
from budwood.config import MethodName
from budwood.data import Preprocessing, Range, Source, chunk_length, native_size
from budwood.errors import BudwoodError, ModelError
from budwood.model.asking.prediction import preprocessing_of
from budwood.model.backbones import Backbones
from budwood.model.methods.base import Method, Opened, Start
from budwood.model.methods.dssae import DSCNNEMethod, DSSAEMethod
from budwood.model.methods.experts import ExpertsMethod
from budwood.model.transaction import Transaction
from budwood.progress import Progress
from budwood.store import Contents, Folder, Manifest

SMALLEST_NATIVE_SIZE = 8
METHODS: dict[MethodName, type[Method]] = {
    method.name: method for method in (ExpertsMethod, DSSAEMethod, DSCNNEMethod)
}


class Repository:
    """The backbone, size and method are requests: they make a new model, or must match the old."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        backbone: str | None,
        image_size: int | None,
        method: MethodName | None,
        device: str | None,
        progress: Progress,
        bgr: bool = False,
    ) -> None:
        if method is not None and method not in METHODS:
            raise BudwoodError(
                f"A model cannot store the method '{method}'. Choose from: {', '.join(METHODS)}."
            )
        largest = config.LARGEST_IMAGE_SIZE
        if image_size is not None and not 1 <= image_size <= largest:
            raise BudwoodError(f"The image size must be from 1 to {largest} px, not {image_size}.")
        self.folder, self.device, self.progress = Folder(path), choose_device(device), progress
        self.backbones = Backbones(self.device, backbone)
        self._image_size, self._method, self.bgr = image_size, method, bgr
        self._opened: Opened | None = None
        self._on_cpu: Repository | None = None
        self._lock = threading.Lock()

    def twin(self, device: str) -> "Repository":
        """Another repository of the same model, which shares no tensor with this one."""
        requests = self.backbones.name, self._image_size, self._method
        return Repository(self.folder.path, *requests, device, self.progress, self.bgr)

    def for_this_thread(self) -> "Repository":
        """Itself or, where this thread may not use its device, a twin on the CPU."""
        if is_usable_here(self.device):
            return self
        with self._lock:
            self._on_cpu = self._on_cpu or self.twin("cpu")
            return self._on_cpu

    def method_type(self) -> type[Method]:
        """The model's, or the one that it would be made with."""
        name = self._current().method if self.folder.exists() else self._method
        return METHODS[name or "experts"]

    def preprocessing(self, manifest: Manifest) -> Preprocessing:
        return preprocessing_of(manifest, self.bgr)

    def preprocessing_to_learn(
        self,
        source: Source,
        value_range: Range | None = None,
        *,
        streams: bool = False,
        fit: Callable[[Preprocessing, Source], Preprocessing] = Preprocessing.fitted,
    ) -> Preprocessing:
        """The model's, or the one that it would be made with, and with a range if it needs one.

        A stream is read through only if the model has a range, or its first chunk deep images.
        """
        if self.folder.exists():
            preprocessing = self.preprocessing(self._current())
        else:
            size = self._image_size or self.method_type().default_image_size(self.backbones)
            largest = config.LARGEST_NATIVE_SIZE
            size = size or max(SMALLEST_NATIVE_SIZE, min(largest, native_size(source)))
            preprocessing = Preprocessing(size, bgr=self.bgr)
        if value_range is not None:
            return preprocessing.with_range(value_range)
        first_chunk = islice(source, chunk_length(preprocessing.size))
        if streams and not preprocessing.fitted(first_chunk).value_range:
            return preprocessing
        return fit(preprocessing, source)

    def check(self) -> None:
        """Refuse now what a transaction would refuse, before any images are read."""
        self.folder.require_room()
        if self.folder.exists():
            self.read()
        else:
            self.method_type().check_start(self.backbones, self._image_size)

    def read(self, revision: int | None = None) -> Opened:
        """By default the current one. It is never changed, so any number of threads may use it."""
        with self._lock:
            if revision is None:
                return self.folder.reading(self._open)
            current = self._current()
            kept = {each.revision: each for each in (*self.folder.past(current.revision), current)}
            if revision not in kept:
                raise ModelError(f"The model keeps revisions {min(kept)} to {max(kept)} only.")
            return Opened(kept[revision], self.restore(kept[revision]))

    @contextmanager
    def transaction(self, start: Start | None = None) -> Iterator[Transaction]:
        """Holds the writer's lock. With `start`, it makes the model if there is none."""
        if start is None:
            self._current()
        with self.folder.writing(self.progress):
            if start and not self.folder.exists():
                yield self._first(start)
                return
            basis = self._current()
            if start and start.preprocessing.size != basis.image_size:
                raise ModelError(f"Another writer made the model, at {basis.image_size} px.")
            transaction = Transaction(
                self.folder, self.restore(basis, learns=True), basis, self.progress
            )
            if start and start.preprocessing.value_range:
                transaction.amend(value_range=start.preprocessing.value_range)
                if basis.value_range not in (None, start.preprocessing.value_range):
                    stale = [each.model_copy(update={"fingerprint": ""}) for each in basis.promises]
                    transaction.amend(promises=stale)
            yield transaction

    def restore(self, manifest: Manifest, *, learns: bool = False) -> Method:
        earlier = self._opened.method if self._opened else None
        method_type = METHODS[self._as_requested(manifest).method]
        return method_type.restore(manifest, self.backbones, learns, earlier)

    def _open(self, manifest: Manifest) -> Opened:
        if not self._opened or self._opened.manifest is not manifest:
            self._opened = Opened(manifest, self.restore(manifest))
        return self._opened

    def _current(self) -> Manifest:
        return self._as_requested(self.folder.current())

    def _as_requested(self, manifest: Manifest) -> Manifest:
        for what, request, fact in (
            ("image size", self._image_size, manifest.image_size),
            ("method", self._method, manifest.method),
        ):
            if request not in (None, fact):
                raise ModelError(f"The model's {what} is {fact}, and cannot change to {request}.")
        return manifest

    def _first(self, start: Start) -> Transaction:
        method = self.method_type().start(self.backbones, start)
        basis = Manifest.model_construct(
            revision=0,
            summary="",
            method=method.name,
            backbone=method.backbone_record,
            image_size=start.preprocessing.size,
            preprocessing=start.preprocessing.version,
            value_range=start.preprocessing.value_range,
            contents=Contents(),
        )
        return Transaction(self.folder, method, basis, self.progress)
