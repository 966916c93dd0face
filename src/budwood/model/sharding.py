"""How `learn` and `predict` use a cluster: workers read their own shards, or are fed pixels."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

import torch

from budwood.backbones import choose_device
from budwood.cluster import cpus_per_gpu, gathered, mapped, spread
from budwood.data import Decoded, Located, Positions, Preprocessing, Source, decode, stamp_of
from budwood.errors import DataError, OutOfReachError
from budwood.model.backbones import Backbones
from budwood.model.methods.base import Method
from budwood.model.repository import METHODS
from budwood.store import Manifest

Item = TypeVar("Item")
Result = TypeVar("Result")
Combined = TypeVar("Combined")

SHARDS = 64  # aimed at whatever the cluster's size, so that it has no say in the rounding
FEWEST_IMAGES, MOST_IMAGES = 64, 4096
MOST_BYTES = 64_000_000  # of pixels in a shard that the driver feeds


class Shard(NamedTuple):
    """Some images by where they lie, and the machine that is to read them."""

    images: Located
    stamp: str  # of their files, as the driver sees them
    has_gpu: bool
    threads: int

    def decoded(self, preprocessing: Preprocessing) -> Iterator[Decoded]:
        return decode(self.images, preprocessing, threads=self.threads)


@dataclass
class Cluster:
    """`read` and `gather` stop at the first shard that is out of the workers' reach.

    Their caller then reads the rest, so that any fault is reported as one machine would.
    """

    address: str
    may_use_gpus: bool = True
    is_fed: bool = False

    def read(
        self,
        work: Callable[[Shard], Result],
        source: Source,
        shards: Iterable[Positions],
        *,
        runs_network: bool = False,
    ) -> Iterator[Result]:
        with self._within_reach(source):
            if not self.is_fed:
                threads = self._cpus_per_gpu() if runs_network else 0
                items = (_shard(source, positions, threads) for positions in shards)
                yield from mapped(self.address, partial(_reading, work), items, bool(threads))

    def gather(
        self,
        work: Callable[[Shard], Result],
        source: Source,
        runs: Iterable[Iterable[Positions]],
        combine: Callable[[Iterator[Result]], Combined],
        on_done: Callable[[Shard], None],
    ) -> Iterator[Combined]:
        """The network's results for each run of shards, combined by a worker."""
        with self._within_reach(source):
            if not self.is_fed:
                threads, work = self._cpus_per_gpu(), partial(_reading, work)
                groups = [[_shard(source, positions, threads) for positions in run] for run in runs]
                yield from gathered(self.address, work, groups, combine, on_done, bool(threads))

    def feed(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return spread(self.address, work, items)

    def _cpus_per_gpu(self) -> int:
        return cpus_per_gpu(self.address) if self.may_use_gpus else 0

    @contextmanager
    def _within_reach(self, source: Source) -> Iterator[None]:
        if source.located is None:
            self._start_feeding("Workers read only image files and Parquet")
        try:
            yield
        except OutOfReachError as error:
            self._start_feeding(str(error).rstrip("."))

    def _start_feeding(self, reason: str) -> None:
        if not self.is_fed:
            note = f"{reason}. So this machine reads the images, and sends their pixels."
            logging.getLogger("budwood").info(note)
        self.is_fed = True


def shard_length(images: int, batch_size: int = 1, most: int = MOST_IMAGES) -> int:
    """Whole batches, so that each image has the batch mates that it has on one machine."""
    length = min(max(FEWEST_IMAGES, math.ceil(images / SHARDS)), most)
    return batch_size * max(1, length // batch_size)


def fed_length(images: int, batch_size: int, image_size: int) -> int:
    return shard_length(images, batch_size, min(MOST_IMAGES, MOST_BYTES // (3 * image_size**2)))


def cut(positions: Positions, length: int) -> Sequence[Positions]:
    return [positions[start : start + length] for start in range(0, len(positions), length)]


def portable(manifest: Manifest, method: Method) -> Manifest:
    """A manifest that carries its files, and names the backbone as the driver found it."""
    return manifest.portable().model_copy(update={"backbone": method.backbone_record})


def restored(manifest: Manifest, has_gpu: bool = False) -> tuple[Method, torch.device]:
    """On a worker."""
    fingerprint = manifest.backbone and manifest.backbone.fingerprint
    backbones = _backbones(fingerprint, manifest.image_size, has_gpu)
    return METHODS[manifest.method].restore(manifest, backbones, learns=False), backbones.device


@lru_cache(maxsize=1)
def _backbones(fingerprint: str | None, image_size: int, has_gpu: bool) -> Backbones:
    """Holds a worker's backbone from one shard to the next, until another is asked for."""
    return Backbones(choose_device(None if has_gpu else "cpu"))


def _shard(source: Source, positions: Positions, cpus_per_gpu: int) -> Shard:
    assert source.located is not None
    images = source.located.at(positions)
    return Shard(images, stamp_of(images.files()), bool(cpus_per_gpu), max(1, cpus_per_gpu))


def _reading(work: Callable[[Shard], Result], shard: Shard) -> Result:
    if stamp_of(files := shard.images.files()) != shard.stamp:
        others = " or a file near it" * (len(files) > 1)
        raise OutOfReachError(f"{files[0]}{others} is missing, or has another size or time")
    try:
        return work(shard)
    except DataError as error:
        raise OutOfReachError(str(error)) from None
