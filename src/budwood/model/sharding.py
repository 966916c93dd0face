"""`learn` and `predict` on a cluster. The driver reads the images, and workers run the network."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from itertools import islice
from operator import add

import numpy as np
import torch
from numpy.typing import NDArray

from budwood.backbones import batch_size_for
from budwood.cluster import spread
from budwood.config import PATCHES
from budwood.data import Decoded
from budwood.experts.evidence import Evidence
from budwood.experts.lesson import Lesson
from budwood.experts.network import Network
from budwood.model.keeper import Opened
from budwood.model.methods import Method, StoredExperts
from budwood.model.prediction import Asking, Predictor
from budwood.model.restoring import Restorer
from budwood.progress import silent
from budwood.results import Prediction, Unreadable
from budwood.store import Contents, Manifest, TensorFile

CPU = torch.device("cpu")
# Each shard of a lesson sends back a whole scatter matrix, so large shards mean less traffic.
FEWEST_IMAGES, MOST_IMAGES, MOST_BYTES = 64, 8192, 64_000_000
SHARDS = 64  # aimed at whatever the cluster's size, so that it has no say in the rounding

Shard = tuple[Mapping[bytes, str], NDArray[np.uint8]]  # labels by hash, and pixels in their order


def shard_length(images: int, image_size: int, batch_size: int) -> int:
    """Whole batches, so that each image has the batch mates that it has on one machine."""
    wanted = max(FEWEST_IMAGES, math.ceil(images / SHARDS))
    length = min(wanted, MOST_IMAGES, MOST_BYTES // (3 * image_size**2))
    return batch_size * max(1, length // batch_size)


@dataclass(frozen=True)
class SpreadLesson(Lesson):
    """A lesson whose sums are gathered by workers. All else, training included, happens here."""

    address: str = field(kw_only=True)
    manifest: Manifest = field(kw_only=True)

    def _gather(self, network: Network) -> Evidence:
        backbone = network.backbone
        length = shard_length(len(self), backbone.image_size, batch_size_for(backbone))
        shards = (
            ({digest: self.labels[digest] for digest in digests}, pixels.numpy())
            for digests, pixels in self.batches(length)
        )
        filters = {role: f for role, f in self.manifest.contents.shared.items() if role == PATCHES}
        bare = _portable(self.manifest, Contents(shared=filters), backbone.name)
        adapter, base = (file and file.in_memory() for file in (network.file, network.base))
        work = partial(shard_evidence, bare, network.adapter_name, adapter, base)
        return reduce(add, self._tracked(spread(self.address, work, shards)))

    def _tracked(self, parts: Iterable[Evidence]) -> Iterator[Evidence]:
        stage, done = "Learning images on the cluster", 0
        self.progress(stage, done, len(self))
        for part in parts:
            done += sum(part.counts.values())
            self.progress(stage, done, len(self))
            yield part


def predict(
    predictor: Predictor, images: Iterable[Decoded], count: int, address: str
) -> Iterator[Prediction | Unreadable]:
    manifest, method = predictor.opened
    length = shard_length(count, manifest.image_size, predictor.batch_size)
    experts = [
        expert.model_copy(update={"learning": {}, "ledger": []})
        for expert in manifest.contents.experts
    ]
    shared = {role: f for role, f in manifest.contents.shared.items() if role != "checkpoint"}
    contents = Contents(experts=experts, shared=shared, state=manifest.contents.state)
    name = method.backbone.name if isinstance(method, StoredExperts) else None
    work = partial(shard_predictions, _portable(manifest, contents, name), predictor.asking)
    waiting = iter(images)
    for records in spread(address, work, iter(lambda: list(islice(waiting, length)), [])):
        yield from records


def shard_evidence(
    manifest: Manifest, adapter: str, file: TensorFile | None, base: TensorFile | None, shard: Shard
) -> Evidence:
    method = _restored(manifest)
    assert isinstance(method, StoredExperts)
    labels, pixels = shard
    images = dict(zip(labels, torch.tensor(pixels), strict=True))
    lesson = Lesson.held_in_memory(images, labels, silent)
    return lesson.evidence(Network(method.backbone, adapter, file, base))


def shard_predictions(
    manifest: Manifest, asking: Asking, images: list[Decoded]
) -> list[Prediction | Unreadable]:
    predictor = Predictor(Opened(manifest, _restored(manifest)), CPU, asking)
    return [record for _, record in predictor.predict(images)]


def _portable(manifest: Manifest, contents: Contents, backbone: str | None) -> Manifest:
    """A manifest that carries its files, and names the backbone as the driver found it."""
    contents = contents.model_copy(deep=True)
    for files in (contents.shared, *(expert.inference for expert in contents.experts)):
        files.update({role: file.in_memory() for role, file in files.items()})
    record = manifest.backbone and manifest.backbone.model_copy(update={"name": backbone})
    return manifest.model_copy(update={"contents": contents, "backbone": record, "bookmark": None})


def _restored(manifest: Manifest) -> Method:
    fingerprint = manifest.backbone and manifest.backbone.fingerprint
    return _restorer(fingerprint, manifest.image_size).restore(manifest)


@lru_cache(maxsize=1)
def _restorer(fingerprint: str | None, image_size: int) -> Restorer:
    """Holds a worker's backbone from one shard to the next, until another is asked for."""
    return Restorer(CPU)
