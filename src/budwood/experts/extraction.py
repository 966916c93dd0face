"""From images and a network to statistics."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice
from operator import add
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from budwood.backbones import batch_size_for
from budwood.experts import augmentation, policy
from budwood.experts.dataset import Dataset
from budwood.experts.holdout import Rows
from budwood.experts.network import Network
from budwood.experts.statistics import Statistics

# Features are summed this many at a time: adding a few to a large scatter costs as much.
SUMMED_AT_ONCE = 1024

# A batch's rows, and what augmentation changed in some of its features and routing features.
Embedded = tuple[Rows, Tensor, Tensor]
Extract = Callable[[Dataset, Network], Statistics]


def extract(dataset: Dataset, network: Network) -> Statistics:
    """The statistics of parts add up to those of the whole, so a cluster can share this out."""
    size = batch_size_for(network.backbone)
    batches = dataset.batches(size, "Learning images")
    embedded = (_embed(dataset, network, digests, pixels) for digests, pixels in batches)
    groups = iter(lambda: list(islice(embedded, max(1, SUMMED_AT_ONCE // size))), [])
    return reduce(add, map(_summed, groups))


def rows_of(dataset: Dataset, network: Network) -> Rows:
    """A row for every image, so for small datasets only."""
    parts = (
        Rows(digests, [dataset.labels[d] for d in digests], *network.embed(pixels))
        for digests, pixels in dataset.batches(batch_size_for(network.backbone))
    )
    return Rows.joined(list(parts))


class Extractor:
    """Remembers each dataset's statistics, since growth and training ask for the same."""

    def __init__(self, extract: Extract = extract) -> None:
        self._extract = extract
        self._known: WeakKeyDictionary[Dataset, dict[str, Statistics]] = WeakKeyDictionary()

    def statistics(self, dataset: Dataset, network: Network) -> Statistics:
        known = self._known.setdefault(dataset, {})
        if network.key not in known:
            known[network.key] = self._extract(dataset, network)
        return known[network.key]

    def joined(self, a: Dataset, b: Dataset) -> Dataset:
        """Two parts of one dataset, with the statistics that both have."""
        both = replace(a, labels={**a.labels, **b.labels})
        first, second = self._known.get(a, {}), self._known.get(b, {})
        self._known[both] = {key: first[key] + second[key] for key in first.keys() & second.keys()}
        return both


def _embed(dataset: Dataset, network: Network, digests: list[bytes], pixels: Tensor) -> Embedded:
    again = [row for row, digest in enumerate(digests) if augmentation.is_augmented(digest)]
    augmented = [augmentation.augment(pixels[row], digests[row])[None] for row in again]
    features, routing = network.embed(torch.cat([pixels, *augmented]))
    count, labels = len(digests), [dataset.labels[digest] for digest in digests]
    return (
        Rows(digests, labels, features[:count], routing[:count]),
        policy.AUGMENTED_WEIGHT**0.5 * (features[count:] - features[again]),
        policy.AUGMENTED_WEIGHT**0.5 * (routing[count:] - routing[again]),
    )


def _summed(group: Sequence[Embedded]) -> Statistics:
    rows, feature_changes, routing_changes = zip(*group, strict=True)
    return Statistics.of(Rows.joined(rows), torch.cat(feature_changes), torch.cat(routing_changes))
