"""The labelled images of one update. They are read again whenever needed, a batch at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice
from operator import add
from typing import NamedTuple, Self

import torch
from torch import Tensor

from budwood.backbones import batch_size_for
from budwood.data.decoding import digest_of
from budwood.experts import camera
from budwood.experts.evidence import Evidence
from budwood.experts.holdout import Rows
from budwood.experts.network import Network
from budwood.progress import Progress, silent

# Gives the wanted images as (hash, uint8 pixels shaped (3, size, size)).
Reader = Callable[[Collection[bytes]], Iterable[tuple[bytes, Tensor]]]
# Features are summed this many at a time: adding a few to a large scatter costs as much.
SUMMED_AT_ONCE = 1024
CAMERA_WEIGHT = 2  # a retaken image's change counts as this many images' variation


class Described(NamedTuple):
    rows: Rows
    feature_changes: Tensor
    summary_changes: Tensor


@dataclass(frozen=True)
class Lesson:
    labels: Mapping[bytes, str]  # by hash
    read: Reader
    progress: Progress = silent
    # By the hash of the adapter's file, since growth and teaching ask for the same.
    _evidence: dict[str, Evidence] = field(default_factory=dict, repr=False)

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

    def __add__(self, other: Self) -> Self:
        """Two parts of one lesson, joined again with the evidence that both have."""
        shared = self._evidence.keys() & other._evidence.keys()
        evidence = {key: self._evidence[key] + other._evidence[key] for key in shared}
        return replace(self, labels={**self.labels, **other.labels}, _evidence=evidence)

    @property
    def counts(self) -> Counter[str]:
        return Counter(self.labels.values())

    def only(self, digests: Iterable[bytes]) -> Self:
        labels = {digest: self.labels[digest] for digest in digests}
        return self if labels == self.labels else replace(self, labels=labels, _evidence={})

    def of_classes(self, classes: Collection[str]) -> Self:
        return self.only(digest for digest, label in self.labels.items() if label in classes)

    def shuffled(self) -> list[bytes]:
        """Sorting by the far end of the hash is a shuffle that favours no held-out image."""
        return sorted(self.labels, key=lambda digest: digest[::-1])

    def sample(self, images: int) -> Self:
        return self.only(self.shuffled()[:images])

    def sample_per_class(self, images: int) -> Self:
        by_class = defaultdict(list)
        for digest in self.shuffled():
            by_class[self.labels[digest]].append(digest)
        return self.only(digest for digests in by_class.values() for digest in digests[:images])

    def batches(self, size: int, stage: str | None = None) -> Iterator[tuple[list[bytes], Tensor]]:
        images, done = iter(self.read(self.labels)), 0
        while batch := dict(islice(images, size)):
            if stage:
                self.progress(stage, done, len(self))
            yield list(batch), torch.stack(list(batch.values()))
            done += len(batch)
        if stage:
            self.progress(stage, done, len(self))

    def evidence(self, network: Network) -> Evidence:
        if network.key not in self._evidence:
            self._evidence[network.key] = self._gather(network)
        return self._evidence[network.key]

    def rows(self, network: Network) -> Rows:
        """A row for every image, so for small lessons only."""
        parts = (
            Rows(digests, [self.labels[d] for d in digests], *network.describe(pixels))
            for digests, pixels in self.batches(batch_size_for(network.backbone))
        )
        return Rows.joined(list(parts))

    def _gather(self, network: Network) -> Evidence:
        size = batch_size_for(network.backbone)
        batches = self.batches(size, "Learning images")
        described = (self._describe(network, digests, pixels) for digests, pixels in batches)
        groups = iter(lambda: list(islice(described, max(1, SUMMED_AT_ONCE // size))), [])
        return reduce(add, (_evidence_of(group) for group in groups))

    def _describe(self, network: Network, digests: list[bytes], pixels: Tensor) -> Described:
        again = [row for row, digest in enumerate(digests) if camera.is_retaken(digest)]
        retaken = [camera.retake(pixels[row], digests[row])[None] for row in again]
        features, summaries = network.describe(torch.cat([pixels, *retaken]))
        count, labels = len(digests), [self.labels[digest] for digest in digests]
        return Described(
            Rows(digests, labels, features[:count], summaries[:count]),
            CAMERA_WEIGHT**0.5 * (features[count:] - features[again]),
            CAMERA_WEIGHT**0.5 * (summaries[count:] - summaries[again]),
        )


def _evidence_of(group: list[Described]) -> Evidence:
    rows, feature_changes, summary_changes = zip(*group, strict=True)
    return Evidence.of(Rows.joined(rows), torch.cat(feature_changes), torch.cat(summary_changes))
