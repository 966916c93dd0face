"""Pseudo-replay: training an adapter further, when the images of its old classes are gone.

A class's prototype is its mean output from the shared blocks, which never change. A prototype plus
a new image's departure from its own class's mean is a pseudo-sample of the old class. These keep
the old classes in the training, and then show how far their features have drifted.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from budwood.backbones import Backbone, batch_size_for
from budwood.experts import policy
from budwood.experts.dataset import Dataset
from budwood.experts.network import Network
from budwood.experts.statistics import Statistics


@torch.no_grad()
def prototypes_of(dataset: Dataset, backbone: Backbone) -> dict[str, Tensor]:
    ample = dataset.of_classes(
        {name for name, n in dataset.counts.items() if n >= policy.FEWEST_FOR_PROTOTYPE}
    )
    sample = ample.sample_per_class(policy.MOST_FOR_PROTOTYPE)
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
    for digests, pixels in sample.batches(batch_size_for(backbone)):
        for digest, hidden in zip(digests, backbone.shared(pixels).cpu(), strict=True):
            totals[sample.labels[digest]] = totals[sample.labels[digest]] + hidden
    return {name: (totals[name] / count).bfloat16() for name, count in sample.counts.items()}


def prototype_accuracy(dataset: Dataset, network: Network, statistics: Statistics) -> float:
    """The share of the dataset's prototypes that are taken for their own class.

    Signs average to a sign, but photographs to a blur. The old classes' prototypes cannot show
    which, since the adapter may have been trained on them.
    """
    prototypes, head = (
        prototypes_of(dataset, network.backbone),
        statistics.whole().head(statistics.classes),
    )
    right = 0
    for name, hidden in prototypes.items():
        features = network.features(hidden[None].to(network.backbone.device, torch.float32))
        right += statistics.classes[int(head.outputs(features).argmax())] == name
    return right / max(1, len(prototypes))


class PseudoReplay:
    def __init__(self, prototypes: Mapping[int, Tensor], generator: torch.Generator) -> None:
        """`prototypes` are the old classes', by class index."""
        self.targets = torch.tensor(list(prototypes))
        self.prototypes = torch.stack(list(prototypes.values()))
        self.generator = generator

    def draw(self, departures: Tensor) -> tuple[Tensor, Tensor]:
        """A pseudo-sample of a random old class for each departure, and its class index."""
        chosen = torch.randint(len(self.targets), (len(departures),), generator=self.generator)
        return self.prototypes[chosen].float() + departures, self.targets[chosen]


def compensate_drift(
    statistics: Statistics, probes: Iterable[Tensor], old: Network, new: Network
) -> Statistics:
    """The statistics as the new adapter would give it, by an affine map fitted on the probes."""
    pairs = [
        (old.features(hidden), new.features(hidden))
        for hidden in (batch.to(old.backbone.device) for batch in probes)
    ]
    before, after = (torch.cat(features) for features in zip(*pairs, strict=True))
    matrix, shift, misses = _fit_map(before, after)

    # What the map cannot foresee is counted as variation within each class.
    sums, held = statistics.summed.features, statistics.held
    moved = replace(
        sums,
        totals=sums.totals @ matrix + sums.counts[:, None] * shift,
        scatter=matrix.T @ sums.scatter @ matrix,
    ).widened(misses * (sums.rows / len(misses)) ** 0.5)
    features = held.features @ matrix + shift + misses[torch.arange(len(held)) % len(misses)]
    summed = replace(statistics.summed, features=moved)
    return Statistics(statistics.classes, summed, replace(held, features=features))


def _fit_map(before: Tensor, after: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Ridge regression towards the identity, and its leave-one-out errors."""
    centred = (before - before.mean(dim=0)).double()
    change = (after - after.mean(dim=0)).double() - centred
    gram = centred @ centred.T
    gram.diagonal().add_(policy.DRIFT_RIDGE * gram.trace() / before.shape[1] + 1e-9)
    inverse = torch.linalg.inv(gram)
    duals = inverse @ change
    matrix = torch.eye(before.shape[1]) + (centred.T @ duals).float()
    shift = after.mean(dim=0) - before.mean(dim=0) @ matrix
    return matrix, shift, (duals / inverse.diagonal()[:, None]).float()
