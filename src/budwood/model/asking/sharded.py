"""Predictions from a cluster's workers."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from budwood.cluster import connected
from budwood.data import Decoded, Positions, Preprocessing, Source, decode, locate
from budwood.model.asking.prediction import PredictionOptions, Predictor
from budwood.model.methods.base import Opened
from budwood.model.reading import in_batches
from budwood.model.sharding import Cluster, Shard, cut, fed_length, portable, restored, shard_length
from budwood.results import Prediction, Unreadable
from budwood.store import Manifest

T = TypeVar("T")
Record = Prediction | Unreadable


def predict(
    cluster: Cluster, predictor: Predictor, source: Source, preprocessing: Preprocessing
) -> Iterator[Record]:
    source, done = locate(source), 0
    shards = cut(np.arange(source.count), shard_length(source.count, predictor.batch_size))
    with connected(cluster.address):
        for records in of_shards(cluster, predictor, source, preprocessing, shards, list):
            done += len(records)
            yield from records
        if done < source.count:
            rest = decode(source.at(np.arange(done, source.count)), preprocessing)
            yield from of_fed(cluster, predictor, rest, source.count - done)


def of_shards(
    cluster: Cluster,
    predictor: Predictor,
    source: Source,
    preprocessing: Preprocessing,
    shards: Iterable[Positions],
    pack: Callable[[list[Record]], T],
) -> Iterator[T]:
    """Each shard's records as its worker packed them, for as long as workers can read them."""
    work = partial(_own, portable(*predictor.opened), predictor.options, preprocessing, pack)
    return cluster.read(work, source, shards, runs_network=True)


def of_fed(
    cluster: Cluster, predictor: Predictor, images: Iterable[Decoded], count: int
) -> Iterator[Record]:
    length = fed_length(count, predictor.batch_size, predictor.manifest.image_size)
    work = partial(_records, portable(*predictor.opened), predictor.options)
    for records in cluster.feed(work, in_batches(images, length)):
        yield from records


def _own(
    manifest: Manifest,
    options: PredictionOptions,
    preprocessing: Preprocessing,
    pack: Callable[[list[Record]], T],
    shard: Shard,
) -> T:
    return pack(_records(manifest, options, shard.decoded(preprocessing), shard.has_gpu))


def _records(
    manifest: Manifest, options: PredictionOptions, images: Iterable[Decoded], has_gpu: bool = False
) -> list[Record]:
    method, device = restored(manifest, has_gpu)
    predictor = Predictor(Opened(manifest, method), device, options)
    return [record for _, record in predictor.predict(images)]
