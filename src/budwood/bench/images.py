"""A data set's images. They are decoded only if a method looks at them, into a temporary file."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import Protocol, Self

import numpy as np
import PIL
import torch
from torch import Tensor

from budwood.bench.resuming import cache_folder, keep, source_digest
from budwood.config import DIGEST_BYTES
from budwood.data import Preprocessing, Sample, decode
from budwood.errors import DataError
from budwood.progress import Progress, track


class Store(Protocol):
    def __getitem__(self, rows: Tensor, /) -> Tensor: ...


@dataclass(frozen=True)
class Images:
    """Some rows of a store. Choosing among them copies no pixels."""

    store: Store
    rows: Tensor
    labels: list[str]
    digests: list[bytes]
    groups: list[str]  # what tasks are made of: each image's domain, or else its label

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, places: list[int]) -> Self:
        labels, groups = [self.labels[i] for i in places], [self.groups[i] for i in places]
        digests = [self.digests[i] for i in places]
        return replace(self, rows=self.rows[places], labels=labels, digests=digests, groups=groups)

    @property
    def pixels(self) -> Tensor:
        """A copy, which a method may do with as it likes."""
        return self.store[self.rows]

    @property
    def stand_ins(self) -> Tensor:
        """Their hashes, by which a `Frozen` backbone finds their features."""
        return torch.tensor([list(digest) for digest in self.digests], dtype=torch.uint8)

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.labels))

    def of_groups(self, groups: Collection[str]) -> Self:
        return self[[place for place, group in enumerate(self.groups) if group in groups]]

    def between(self, start: int, end: int) -> Self:
        return self[list(range(start, min(end, len(self))))]

    def shuffled(self, generator: torch.Generator) -> Self:
        return self[torch.randperm(len(self), generator=generator).tolist()]

    def batches(self, size: int) -> Iterator[Self]:
        return (self.between(start, start + size) for start in range(0, len(self), size))

    def permuted(self, domains: int) -> "Images":
        """These images once for each domain, which has its own order of the pixels."""
        digests = [hash_ for n in range(domains) for hash_ in _salted(self.digests, n)]
        groups = [name for n in range(domains) for name in [f"permutation-{n:02}"] * len(self)]
        store = Permuted(self.pixels, domains)
        return Images(store, torch.arange(len(groups)), self.labels * domains, digests, groups)

    def fingerprint(self) -> str:
        names = ascii([self.labels, self.groups]).encode()
        return hashlib.sha256(b"".join(self.digests) + names).hexdigest()


class Permuted:
    def __init__(self, pixels: Tensor, domains: int) -> None:
        self.pixels, generator = pixels, torch.Generator().manual_seed(0)
        self.orders = torch.rand(domains, pixels[0, 0].numel(), generator=generator).argsort()

    def __getitem__(self, rows: Tensor) -> Tensor:
        images, orders = self.pixels[rows % len(self.pixels)], self.orders[rows // len(self.pixels)]
        return images.flatten(2).gather(2, orders[:, None].expand(-1, 3, -1)).view_as(images)


@dataclass
class Decoding:
    """The pixels of some samples. Their hashes are remembered from one command to the next."""

    samples: Callable[[], Iterable[Sample]]
    size: int
    stage: str
    progress: Progress

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self._decoded[0][rows]

    @cached_property
    def digests(self) -> list[bytes]:
        key = hashlib.sha256(ascii([self.size, PIL.__version__]).encode())
        key.update(source_digest([decode.__module__]).encode())
        try:
            for sample in self.samples():
                content = sample.fetch()
                content = content.read_bytes() if isinstance(content, Path) else content
                key.update(hashlib.sha256(content).digest())  # type: ignore[arg-type]
        except (DataError, OSError, TypeError):  # A fault is reported by the decoding.
            return self._decoded[1]
        file = cache_folder("hashes") / key.hexdigest()
        with suppress(OSError, ValueError):
            return list(map(bytes, np.fromfile(file, np.uint8).reshape(-1, DIGEST_BYTES)))
        keep(file, b"".join(self._decoded[1]))
        return self._decoded[1]

    @cached_property
    def _decoded(self) -> tuple[Tensor, list[bytes]]:
        images, digests = decode(self.samples(), Preprocessing(self.size)), []
        with TemporaryFile() as file:
            for image in track(images, self.stage, None, self.progress):
                if image.error:
                    raise DataError(f"{image.name}: {image.error}. Mend or remove it.")
                file.write(np.asarray(image.pixels).transpose(2, 0, 1).tobytes())
                digests.append(image.digest)
            if vars(self).get("digests", digests) != digests:
                raise DataError("The images have changed since this command began. Run it again.")
            file.flush()
            store = np.memmap(file, np.uint8, shape=(len(digests), 3, self.size, self.size))
        return torch.from_numpy(store), digests


def _salted(digests: list[bytes], salt: int) -> Iterator[bytes]:
    return (salt.to_bytes(2) + digest[:-2] for digest in digests)
