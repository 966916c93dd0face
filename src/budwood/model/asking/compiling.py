"""When a model answers from its compiled parts. With all of them cached, torch is not imported."""

import logging
import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from budwood.compiled.cache import Cache, default_cache
from budwood.config import PATCHES
from budwood.data import Columns, Decoded
from budwood.errors import BudwoodError
from budwood.experts.answers import Answer
from budwood.extras import has_extra
from budwood.model.asking.prediction import (
    BasePredictor,
    PredictionOptions,
    Predictor,
    asked_experts,
)
from budwood.paths import expanded
from budwood.progress import Progress, track
from budwood.results import Prediction, Unreadable
from budwood.store import Folder, Manifest

if TYPE_CHECKING:
    from budwood.compiled.ensemble import CompiledEnsemble
    from budwood.model.repository import Repository

IMAGES_PER_THREAD = 8  # in a batch, at whose end the threads wait for the last


@dataclass(frozen=True)
class CompiledPredictor(BasePredictor):
    ensemble: "CompiledEnsemble"
    options: PredictionOptions
    threads: int

    @property
    def manifest(self) -> Manifest:
        return self.ensemble.manifest

    @property
    def batch_size(self) -> int:
        return self.options.batch_size or IMAGES_PER_THREAD * self.threads

    def _answers(self, images: list[Decoded]) -> list[Answer]:
        return self.ensemble.answer([np.asarray(image.pixels) for image in images], self.threads)


class Compiler:
    """For `Model`, whose torch is loaded already: only `fast` on a CPU has anything to gain."""

    def __init__(self, repository: "Repository") -> None:
        self._repository = repository
        self._last: tuple[Manifest, str | None, CompiledEnsemble | None] | None = None

    def quickest(self, predictor: Predictor) -> BasePredictor:
        import torch

        manifest, options, last = predictor.manifest, predictor.options, self._last
        if not options.fast or predictor.device.type != "cpu":
            return predictor
        if last is None or last[0] is not manifest or last[1] != options.task:
            # Tracing swaps a network's weights for a while, so it gets a copy of its own.
            twin = partial(self._repository.twin, "cpu")
            ensemble = _compiled(manifest, options, twin, self._repository.progress)
            last = self._last = manifest, options.task, ensemble
        if last[2] is None:
            return predictor
        return CompiledPredictor(last[2], options, torch.get_num_threads())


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

    @cache
    def repository() -> "Repository":
        from budwood.model.repository import Repository

        return Repository(path, backbone, None, None, device, progress)

    def predictor_of(manifest: Manifest) -> CompiledPredictor | None:
        if device not in (None, "cpu") or not (held := _cache_for(manifest, options)):
            return None
        # Only torch can tell whether there is a GPU, and whether the backbone is still the model's.
        checked = held.path("checked", device, *_surroundings(manifest, backbone))
        if not held.holds(checked):
            if device is None and _has_accelerator():
                return None
            repository().read()
        if not (ensemble := _compiled(manifest, options, repository, progress, checked)):
            return None
        return CompiledPredictor(ensemble, options, threads or _default_threads())

    if not (predictor := Folder(path).reading(predictor_of)):
        return None
    images, count = predictor.read(inputs, columns)
    return track((record for _, record in predictor.predict(images)), "Predicting", count, progress)


def _compiled(
    manifest: Manifest,
    options: PredictionOptions,
    repository: "Callable[[], Repository]",
    progress: Progress,
    mark: Path | None = None,
) -> "CompiledEnsemble | None":
    """The experts that are asked, prepared now if need be. None if torch must answer."""
    if not (held := _cache_for(manifest, options)):
        return None
    from budwood.compiled.ensemble import CacheMissError, CompiledEnsemble
    from budwood.compiled.parts import Parts

    manifest = manifest.portable()  # which finds a damaged file, however much is cached
    parts = Parts(held, manifest, asked_experts(manifest, options.task), options.fast)
    try:
        if mark:
            held.mark(mark)
        try:
            return CompiledEnsemble(parts)
        except CacheMissError:
            from budwood.compiled.preparing import prepare

            method = repository().restore(manifest)
            experts = method.stored_ensemble("export").ensemble.experts
            prepare(parts, [experts[record.name] for record in parts.experts], progress)
            return CompiledEnsemble(parts)
        finally:
            held.trim()
    except BudwoodError:
        raise
    except Exception as error:  # a full disk, or a network that the exporter cannot trace
        cause = str(error).strip().partition("\n")[0]
        logging.getLogger("budwood").warning(
            f"The model could not be compiled into {held.folder} ({cause}), so it runs in torch. "
            "Set BUDWOOD_CACHE to another folder or, not to try again, to nothing."
        )
        return None


def _cache_for(manifest: Manifest, options: PredictionOptions) -> Cache | None:
    is_pretrained = manifest.backbone is not None and manifest.backbone.name != PATCHES
    asked = asked_experts(manifest, options.task)
    # The second look of an expert with a normal class is not compiled.
    is_asked = bool(asked) and all(expert.normal is None for expert in asked)
    can_run = has_extra("export") and find_spec("onnxruntime")
    return default_cache() if is_pretrained and is_asked and can_run else None


def _surroundings(manifest: Manifest, moved_to: str | None) -> list[object]:
    """If any of these changes, so may the device or the backbone that torch would find."""
    assert manifest.backbone is not None
    name, torch = moved_to or manifest.backbone.name, find_spec("torch")
    watched = [*expanded(name).resolve().glob("*"), Path((torch and torch.origin) or "")]
    stamps = {str(path): path.stat().st_mtime_ns for path in watched if path.exists()}
    cards = os.environ.get("CUDA_VISIBLE_DEVICES"), Path("/dev/nvidiactl").exists()
    return [manifest.backbone.model_dump(), name, stamps, platform.node(), cards]


def _has_accelerator() -> bool:
    import torch

    return torch.cuda.is_available() or torch.backends.mps.is_available()


def _default_threads() -> int:
    """As many as OMP_NUM_THREADS would give torch, or else one for each processor."""
    if (setting := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(setting))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
