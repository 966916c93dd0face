"""When a model answers through the ONNX engine. With its pieces cached, torch is not imported."""

import logging
import os
import platform
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from budwood.config import PATCHES
from budwood.data import Columns, Decoded
from budwood.engine.cache import Cache, default_cache, remove_learned_copies
from budwood.errors import BackboneError, BudwoodError, ModelError
from budwood.experts.answers import Answer
from budwood.extras import has_extra
from budwood.model.asking.prediction import (
    BasePredictor,
    PredictionOptions,
    Predictor,
    asked_experts,
)
from budwood.paths import expanded
from budwood.progress import Progress, silent, track
from budwood.results import Prediction, Unreadable
from budwood.store import ExpertRecord, Folder, Manifest

if TYPE_CHECKING:
    from budwood.backbones import Backbone
    from budwood.engine.linking import Linker
    from budwood.engine.session import Engine
    from budwood.model.repository import Repository

IMAGES_PER_THREAD = 8  # in a batch, at whose end the threads wait for the last


@dataclass(frozen=True)
class CompiledPredictor(BasePredictor):
    revision: Manifest
    engine: "Engine"
    options: PredictionOptions
    threads: int

    @property
    def manifest(self) -> Manifest:
        return self.revision

    @property
    def batch_size(self) -> int:
        return self.options.batch_size or IMAGES_PER_THREAD * self.threads

    def _answers(self, images: list[Decoded]) -> list[Answer]:
        pixels = [np.asarray(image.pixels) for image in images]
        return self.engine.answer(pixels, self.options.task, self.threads)


class Compiler:
    """For a program that has loaded torch. Unless it is serving, only `fast` is worth a trace.

    Tracing changes how torch computes in every thread, so a server leaves it to another process.
    """

    def __init__(self, repository: "Repository", *, serving: bool = False) -> None:
        self._repository, self._serving = repository, serving
        self._manifest: Manifest | None = None
        self._engines: dict[bool, Engine | None] = {}  # of that revision, by `fast`
        self._tracer: subprocess.Popen[bytes] | None = None
        self._traced: Manifest | None = None  # the revision that it was started for
        self._lock = threading.Lock()

    def quickest(self, predictor: Predictor) -> BasePredictor:
        import torch

        manifest, options = predictor.manifest, predictor.options
        if not (options.fast or self._serving) or not _is_on_cpu(predictor.opened.method.backbone):
            return predictor
        with self._lock:
            if self._tracer and self._tracer.poll() is None:
                return predictor
            if manifest is not self._manifest:
                self._manifest, self._engines = manifest, {}
            if options.fast not in self._engines:
                with suppress(BudwoodError):  # Torch has this revision, even if its files are gone.
                    self._engines[options.fast] = self._engine(manifest, options.fast)
            engine = self._engines.get(options.fast)
        if engine is None:
            return predictor
        return CompiledPredictor(manifest, engine, options, torch.get_num_threads())

    def close(self) -> None:
        if self._tracer:
            self._tracer.kill()
            self._tracer.wait()

    def _engine(self, manifest: Manifest, int8: bool) -> "Engine | None":
        def traced_apart() -> "Repository":
            if self._traced is manifest:
                raise RuntimeError("Its trace could not be cached.")
            moved = filter(None, [self._repository.backbones.name])
            command = [sys.executable, "-P", "-m", __name__, str(self._repository.folder.path)]
            self._traced = manifest
            self._tracer = subprocess.Popen([*command, *moved], stderr=subprocess.DEVNULL)
            raise ModelError("It is being traced.")  # and is asked for again when that ends

        repository = traced_apart if self._serving else partial(self._repository.twin, "cpu")
        return _engine(manifest, manifest.contents.experts, int8, repository)


def quick_predictions(
    path: Path,
    inputs: object,
    options: PredictionOptions,
    columns: Columns,
    *,
    backbone: str | None,
    device: str | None,
    threads: int | None,
    progress: Progress,
) -> Iterator[Prediction | Unreadable] | None:
    """For the command. None leaves the request, and any refusal of it, to `Model`."""
    repository = cache(lambda: _repository(path, backbone, device, progress))

    def predictor_of(manifest: Manifest) -> CompiledPredictor | None:
        experts, held = asked_experts(manifest, options.task), cache_for(manifest)
        if not experts or not held:
            return None
        with _or_torch():
            # Only torch can tell where the backbone would run, and whether it is still the model's.
            key = device, _surroundings(manifest, backbone)
            if not (checked := held.load(*key)):
                checked = {"is_on_cpu": np.array(_is_on_cpu(repository().read().method.backbone))}
                held.save(checked, *key)
            engine = checked["is_on_cpu"] and _engine(manifest, experts, options.fast, repository)
            if engine:
                return CompiledPredictor(manifest, engine, options, threads or _default_threads())
        return None

    if not (predictor := Folder(path).reading(predictor_of)):
        return None
    images, count = predictor.read(inputs, columns)
    return track((record for _, record in predictor.predict(images)), "Predicting", count, progress)


def link(
    manifest: Manifest,
    experts: Sequence[ExpertRecord],
    repository: "Callable[[], Repository]",
    held: Cache | None,
) -> "Linker":
    """The repository is asked for only to trace, which may leave its backbone unfit for use."""
    from budwood.engine.linking import Linker
    from budwood.engine.pieces import Pieces

    @cache
    def backbone() -> "Backbone":
        (own := repository()).progress("Tracing to ONNX, which is needed once", 0, None)
        found = own.restore(manifest).backbone
        assert found is not None
        return found

    assert manifest.backbone is not None
    companions = sorted({each.companion for each in manifest.contents.experts if each.companion})
    identity = manifest.backbone.fingerprint, manifest.backbone.configuration, companions
    linker = Linker(Pieces((identity, manifest.image_size), backbone, held), manifest, experts)
    if held:
        held.trim()
    return linker


def cache_for(manifest: Manifest) -> Cache | None:
    """None for a network that was itself learned, as nothing learned may be cached."""
    remove_learned_copies()
    is_pretrained = manifest.backbone is not None and manifest.backbone.name != PATCHES
    return default_cache() if is_pretrained and has_extra("export") else None


def _engine(
    manifest: Manifest,
    experts: Sequence[ExpertRecord],
    int8: bool,
    repository: "Callable[[], Repository]",
) -> "Engine | None":
    """None if torch must answer."""
    if held := cache_for(manifest):
        with _or_torch():
            from budwood.engine.session import Engine

            return Engine(link(manifest, experts, repository, held), int8)
    return None


@contextmanager
def _or_torch() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a full disk, or a network that the exporter cannot trace
        if isinstance(error, BackboneError | ModelError):
            raise
        cause = str(error).strip().partition("\n")[0]
        logging.getLogger("budwood").warning(
            f"The model could not be compiled, so it runs in torch. {cause} "
            "(BUDWOOD_CACHE names the folder for compiled files. Set it to nothing not to try.)"
        )


def _repository(
    path: Path, backbone: str | None = None, device: str | None = "cpu", progress: Progress = silent
) -> "Repository":
    from budwood.model.repository import Repository

    return Repository(path, backbone, None, None, device, progress)


def _is_on_cpu(backbone: "Backbone | None") -> bool:
    """As a convolutional one is on Apple silicon, whatever device was asked for."""
    return backbone is not None and backbone.device.type == "cpu"


def _surroundings(manifest: Manifest, moved_to: str | None) -> list[object]:
    """If any of these changes, so may the device or the backbone that torch would find."""
    assert manifest.backbone is not None
    name, torch = moved_to or manifest.backbone.name, find_spec("torch")
    watched = [*expanded(name).resolve().glob("*"), Path((torch and torch.origin) or "")]
    stamps = {str(path): path.stat().st_mtime_ns for path in watched if path.exists()}
    cards = os.environ.get("CUDA_VISIBLE_DEVICES"), Path("/dev/nvidiactl").exists()
    return [manifest.backbone.model_dump(), name, stamps, platform.node(), cards]


def _default_threads() -> int:
    """As many as OMP_NUM_THREADS would give torch, or else one for each processor."""
    if (setting := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(setting))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


if __name__ == "__main__":  # a server's tracer, given the model's folder and any moved backbone
    opened = _repository(Path(sys.argv[1]), next(iter(sys.argv[2:]), None))
    current = opened.folder.current()
    link(current, current.contents.experts, lambda: opened, cache_for(current))
