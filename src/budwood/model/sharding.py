"""`learn` and `predict` on a cluster. The driver reads the images, and workers run the network."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from budwood.adapters.packing import Packed
from budwood.backbones import batch_size_for
from budwood.cluster import spread
from budwood.data import Decoded
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.extraction import Embedded, Extracted, added_up, embedded
from budwood.experts.network import Network
from budwood.model.asking.prediction import PredictionOptions, Predictor
from budwood.model.backbones import Backbones
from budwood.model.methods.base import Method, Opened
from budwood.model.repository import METHODS
from budwood.progress import silent
from budwood.results import Prediction, Unreadable
from budwood.store import Manifest

CPU = torch.device("cpu")
# Each shard of a dataset sends back a whole scatter matrix, so large shards mean less traffic.
FEWEST_IMAGES, MOST_IMAGES, MOST_BYTES = 64, 8192, 64_000_000
SHARDS = 64  # aimed at whatever the cluster's size, so that it has no say in the rounding

Shard = tuple[Mapping[bytes, str], NDArray[np.uint8]]  # labels by hash, and pixels in their order


def shard_length(images: int, image_size: int, batch_size: int) -> int:
    """Whole batches, so that each image has the batch mates that it has on one machine."""
    wanted = max(FEWEST_IMAGES, math.ceil(images / SHARDS))
    length = min(wanted, MOST_IMAGES, MOST_BYTES // (3 * image_size**2))
    return batch_size * max(1, length // batch_size)


def extract_on(address: str, model: Manifest, dataset: Dataset, network: Network) -> Extracted:
    """`extract`, by workers. All else, training included, happens here."""
    length = shard_length(len(dataset), model.image_size, batch_size_for(network.backbone))
    shards = (
        ({digest: dataset.labels[digest] for digest in digests}, pixels.numpy())
        for digests, pixels in dataset.batches(length)
    )
    work = partial(
        shard_statistics, model, network.views, network.adapter, network.weights, network.base
    )

    def parts() -> Iterator[Embedded]:
        stage, done = "Learning images on the cluster", 0
        dataset.progress(stage, done, len(dataset))
        for part in spread(address, work, shards):
            done += len(part.rows)
            dataset.progress(stage, done, len(dataset))
            yield part

    return added_up(parts())


def predict(
    predictor: Predictor, images: Iterable[Decoded], count: int, address: str
) -> Iterator[Prediction | Unreadable]:
    manifest, method = predictor.opened
    length = shard_length(count, manifest.image_size, predictor.batch_size)
    work = partial(shard_predictions, portable(manifest, method), predictor.options)
    waiting = iter(images)
    for records in spread(address, work, iter(lambda: list(islice(waiting, length)), [])):
        yield from records


def portable(manifest: Manifest, method: Method) -> Manifest:
    """A manifest that carries its files, and names the backbone as the driver found it."""
    return manifest.portable().model_copy(update={"backbone": method.backbone_record})


def shard_statistics(
    model: Manifest,
    views: tuple[str, ...],
    adapter: str,
    weights: Packed | None,
    base: Packed | None,
    shard: Shard,
) -> Embedded:
    backbone, (labels, pixels) = restored(model).backbone, shard
    assert backbone is not None
    images = dict(zip(labels, torch.tensor(pixels), strict=True))
    dataset = Dataset.held_in_memory(images, labels, silent)
    return Embedded.joined(embedded(dataset, Network(backbone, views, adapter, weights, base)))


def shard_predictions(
    manifest: Manifest, options: PredictionOptions, images: list[Decoded]
) -> list[Prediction | Unreadable]:
    predictor = Predictor(Opened(manifest, restored(manifest)), CPU, options)
    return [record for _, record in predictor.predict(images)]


def restored(manifest: Manifest) -> Method:
    backbones = _backbones(manifest.backbone and manifest.backbone.fingerprint, manifest.image_size)
    return METHODS[manifest.method].restore(manifest, backbones, learns=False)


@lru_cache(maxsize=1)
def _backbones(fingerprint: str | None, image_size: int) -> Backbones:
    """Holds a worker's backbone from one shard to the next, until another is asked for."""
    return Backbones(CPU)
