"""The labelled images of one update. They are read again whenever needed, a batch at a time."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Self

import torch
from torch import Tensor

from budwood.data.decoding import digest_of
from budwood.progress import Progress, silent

# Gives the wanted images as (hash, uint8 pixels shaped (3, size, size)).
Reader = Callable[[Collection[bytes]], Iterable[tuple[bytes, Tensor]]]


@dataclass(frozen=True, eq=False)
class Dataset:
    labels: Mapping[bytes, str]  # by hash
    read: Reader
    progress: Progress = silent
    borrowed: Collection[bytes] = ()  # those that `|` took from another dataset

    @classmethod
    def held_in_memory(
        cls, images: Mapping[bytes, Tensor], labels: Mapping[bytes, str], progress: Progress
    ) -> Self:
        return cls(labels, lambda wanted: ((d, images[d]) for d in labels if d in wanted), progress)

    @classmethod
    def of(cls, pixels: Tensor | Sequence[Tensor], labels: Sequence[str]) -> Self:
        digests = [digest_of(image.permute(1, 2, 0).numpy()) for image in pixels]
        images = dict(zip(digests, pixels, strict=True))
        return cls.held_in_memory(images, dict(zip(digests, labels, strict=True)), silent)

    def __len__(self) -> int:
        return len(self.labels)

    def __or__(self, other: Self) -> Self:
        """An image that both have is read from this one."""

        def read(wanted: Collection[bytes]) -> Iterable[tuple[bytes, Tensor]]:
            own = {digest for digest in wanted if digest in self.labels}
            return chain(self.read(own), other.read(set(wanted) - own))

        borrowed = {*self.borrowed, *(d for d in other.labels if d not in self.labels)}
        return replace(self, labels={**other.labels, **self.labels}, read=read, borrowed=borrowed)

    @property
    def counts(self) -> Counter[str]:
        return Counter(self.labels.values())

    def only(self, digests: Iterable[bytes]) -> Self:
        labels = {digest: self.labels[digest] for digest in digests}
        return self if labels == self.labels else replace(self, labels=labels)

    def of_classes(self, classes: Collection[str]) -> Self:
        return self.only(digest for digest, label in self.labels.items() if label in classes)

    def shuffled(self) -> list[bytes]:
        """Sorting by the far end of the hash is a shuffle that favours no held-out image."""
        return sorted(self.labels, key=lambda digest: digest[::-1])

    def sample(self, images: int) -> Self:
        return self.only(self.shuffled()[:images])

    def batches(self, size: int, stage: str | None = None) -> Iterator[tuple[list[bytes], Tensor]]:
        images, done = iter(self.read(self.labels)), 0
        while batch := dict(islice(images, size)):
            if stage:
                self.progress(stage, done, len(self))
            yield list(batch), torch.stack(list(batch.values()))
            done += len(batch)
        if stage:
            self.progress(stage, done, len(self))
