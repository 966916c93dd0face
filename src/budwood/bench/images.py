"""Decoded images in a temporary file, so that a data set need not fit in memory."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import Self

import numpy as np
import torch
from torch import Tensor

from budwood.data import Decoded


@dataclass(frozen=True)
class Images:
    """Some rows of a store. Choosing among them copies no pixels."""

    store: Tensor
    rows: Tensor
    labels: list[str]
    digests: list[bytes]

    @classmethod
    def of(cls, images: Iterable[Decoded], size: int) -> Self:
        """There must be at least one, and each must have pixels and a label."""
        labels, digests = [], []
        with TemporaryFile() as file:
            for image in images:
                file.write(np.asarray(image.pixels).transpose(2, 0, 1).tobytes())
                labels.append(str(image.label))
                digests.append(image.digest)
            file.flush()
            store = np.memmap(file, np.uint8, shape=(len(labels), 3, size, size))
        return cls(torch.from_numpy(store), torch.arange(len(labels)), labels, digests)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, places: list[int]) -> Self:
        labels, digests = [self.labels[i] for i in places], [self.digests[i] for i in places]
        return replace(self, rows=self.rows[places], labels=labels, digests=digests)

    @property
    def pixels(self) -> Tensor:
        """A copy, which a method may do with as it likes."""
        return self.store[self.rows]

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.labels))

    def of_classes(self, classes: Collection[str]) -> Self:
        return self[[place for place, label in enumerate(self.labels) if label in classes]]

    def between(self, start: int, end: int) -> Self:
        return self[list(range(start, min(end, len(self))))]

    def shuffled(self, generator: torch.Generator) -> Self:
        return self[torch.randperm(len(self), generator=generator).tolist()]

    def batches(self, size: int) -> Iterator[Self]:
        return (self.between(start, start + size) for start in range(0, len(self), size))

    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(self.digests) + ascii(self.labels).encode()).hexdigest()
