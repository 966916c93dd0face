"""From images and a network to statistics."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import islice
from operator import add
from weakref import WeakKeyDictionary

import torch

from budwood.backbones import batch_size_for
from budwood.experts import policy
from budwood.experts.lessons import augmentation
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.statistics import Statistics
from budwood.experts.network import Network

Extract = Callable[[Dataset, Network], Statistics]


def extract(dataset: Dataset, network: Network) -> Statistics:
    """The statistics of parts add up to those of the whole, so a cluster can share this out."""
    batches = _embedded(dataset, network, "Learning images")
    # Rows are added many at a time, since each addition copies those that came before.
    at_once = max(1, policy.VALIDATED // batch_size_for(network.backbone))
    parts = iter(lambda: list(islice(batches, at_once)), [])
    return reduce(add, (Statistics.of(Rows.joined(part)) for part in parts))


def rows_of(dataset: Dataset, network: Network) -> Rows:
    """A row for every image, however many there are."""
    return Rows.joined(list(_embedded(dataset, network)))


class Extractor:
    """Remembers each dataset's statistics, since growth and training ask for the same."""

    def __init__(self, extract: Extract = extract) -> None:
        self._extract = extract
        self._known: WeakKeyDictionary[Dataset, dict[Hashable, Statistics]] = WeakKeyDictionary()

    def statistics(self, dataset: Dataset, network: Network) -> Statistics:
        known, key = self._known.setdefault(dataset, {}), (network.key, network.views)
        if key not in known:
            known[key] = self._extract(dataset, network)
        return known[key]

    def joined(self, a: Dataset, b: Dataset) -> Dataset:
        """Two parts of one dataset, with the statistics that both have."""
        both = replace(a, labels={**a.labels, **b.labels})
        first, second = self._known.get(a, {}), self._known.get(b, {})
        self._known[both] = {key: first[key] + second[key] for key in first.keys() & second.keys()}
        return both


def _embedded(dataset: Dataset, network: Network, stage: str | None = None) -> Iterator[Rows]:
    for digests, pixels in dataset.batches(batch_size_for(network.backbone), stage):
        again = [row for row, digest in enumerate(digests) if augmentation.is_augmented(digest)]
        augmented = [augmentation.augment(pixels[row], digests[row])[None] for row in again]
        features, changes = {}, {}
        for view, both in network.embed(torch.cat([pixels, *augmented])).items():
            features[view] = both[: len(digests)]
            changes[view] = torch.zeros_like(features[view])
            changes[view][again] = both[len(digests) :] - both[again]
        yield Rows.of({digest: dataset.labels[digest] for digest in digests}, features, changes)
