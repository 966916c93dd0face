"""A lesson's three passes on a cluster: for the images' range, their hashes and their features."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from budwood.adapters.packing import Packed
from budwood.backbones import batch_size_for
from budwood.data import Decoded, Preprocessing, Range, Sample, Source, Survey, decode
from budwood.errors import DataError
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.extraction import (
    Embedded,
    Extracted,
    added_up,
    embed,
    embedded,
    run_length,
)
from budwood.experts.network import Network
from budwood.model.methods.base import pixels_of
from budwood.model.reading import in_batches
from budwood.model.sharding import Cluster, Shard, cut, fed_length, restored, shard_length
from budwood.progress import silent
from budwood.store import Manifest

T = TypeVar("T")

STAGE = "Learning images on the cluster"

Fed = tuple[Mapping[bytes, str], NDArray[np.uint8]]  # labels by hash, and pixels in their order


class Recipe(NamedTuple):
    """A network, less the backbone that a worker has."""

    model: Manifest
    views: tuple[str, ...]
    adapter: str
    weights: Packed | None
    base: Packed | None

    def network(self, has_gpu: bool = False) -> Network:
        backbone = restored(self.model, has_gpu)[0].backbone
        assert backbone is not None
        return Network(backbone, self.views, self.adapter, self.weights, self.base)


def fitted(cluster: Cluster, preprocessing: Preprocessing, source: Source) -> Preprocessing:
    work = partial(_misfits, preprocessing)
    return preprocessing.fitted_to(_over_all(cluster, source, work, preprocessing.misfits))


def look(cluster: Cluster, source: Source, preprocessing: Preprocessing) -> Iterator[Decoded]:
    """As `decode`, but the pixels stay with the workers."""
    work = partial(_without_pixels, preprocessing)
    return _over_all(cluster, source, work, partial(decode, preprocessing=preprocessing))


def extract(
    cluster: Cluster, model: Manifest, found: Survey, dataset: Dataset, network: Network
) -> Extracted:
    """The dataset has some of the images that were found, and perhaps kept pictures."""
    recipe = Recipe(model, network.views, network.adapter, network.weights, network.base)
    lesson = dataset.labels.keys() - dataset.borrowed if dataset.borrowed else dataset.labels
    digests, positions = found.find(lesson)
    batch_size, done = batch_size_for(network.backbone), 0

    def count(images: int) -> None:
        nonlocal done
        done += images
        dataset.progress(STAGE, done, len(dataset))

    def fed(rest: Dataset) -> Iterator[Embedded]:
        shards = (
            ({digest: rest.labels[digest] for digest in own}, pixels.numpy())
            for own, pixels in rest.batches(fed_length(len(rest), batch_size, model.image_size))
        )
        for shard in cluster.feed(partial(_embed_fed, recipe), shards):
            count(len(shard.rows))
            yield shard

    def parts() -> Iterator[Extracted]:
        nonlocal done
        length, taken = shard_length(len(digests), batch_size), 0
        runs = (cut(run, length) for run in cut(positions, run_length()))
        work = partial(_embed_own, recipe, found.preprocessing)
        for run in cluster.gather(
            work, found.source, runs, added_up, lambda s: count(len(s.images))
        ):
            # A file may have changed since the survey. Reading it here tells which.
            if run.marks.digests != (expected := digests[taken : taken + run_length()]):
                break
            taken += len(expected)
            yield replace(run, marks=run.marks._replace(digests=expected))  # One copy is enough.
        if (done := taken) < len(dataset):
            learned = set(digests[:taken])
            yield added_up(fed(dataset.only(d for d in dataset.labels if d not in learned)))

    count(0)
    return Extracted.total(parts())


def _over_all(
    cluster: Cluster,
    source: Source,
    work: Callable[[Shard], list[T]],
    here: Callable[[Iterable[Sample]], Iterable[T]],
) -> Iterator[T]:
    length, done = shard_length(source.count), 0
    for results in cluster.read(work, source, cut(np.arange(source.count), length)):
        done += length
        yield from results
    if done < source.count:
        yield from here(source.at(np.arange(done, source.count)))


def _misfits(preprocessing: Preprocessing, shard: Shard) -> list[tuple[str, Range]]:
    return list(preprocessing.misfits(shard.images))


def _without_pixels(preprocessing: Preprocessing, shard: Shard) -> list[Decoded]:
    return [replace(image, pixels=None) for image in shard.decoded(preprocessing)]


def _embed_own(recipe: Recipe, preprocessing: Preprocessing, shard: Shard) -> Embedded:
    network = recipe.network(shard.has_gpu)

    def of_batch(images: list[Decoded]) -> Embedded:
        labels = {image.digest: str(image.label) for image in images if not image.error}
        if len(labels) < len(images):
            raise DataError(f"{images[0].name} or an image after it has changed")
        return embed(labels, torch.stack([*map(pixels_of, images)]), network)

    batches = in_batches(shard.decoded(preprocessing), batch_size_for(network.backbone))
    return Embedded.joined(map(of_batch, batches))


def _embed_fed(recipe: Recipe, shard: Fed) -> Embedded:
    labels, pixels = shard
    images = dict(zip(labels, torch.tensor(pixels), strict=True))
    return Embedded.joined(
        embedded(Dataset.held_in_memory(images, labels, silent), recipe.network())
    )
