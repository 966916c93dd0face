"""Training an adapter further, when the images of its old classes are gone.

A class's sketch is its mean output from the shared blocks, which never change. A sketch plus a
new image's departure from its own class's mean stands in for an image of the old class. Stand-ins
keep the old classes in the training, and then show how their sums must move.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from budwood.backbones import Backbone, batch_size_for
from budwood.experts.evidence import Evidence
from budwood.experts.lesson import Lesson
from budwood.experts.network import Network

# A mean of fewer images would be too like a picture to keep, and too unlike its class.
FEWEST_IMAGES, MOST_IMAGES = 5, 24
MOST_CLASSES = 128  # beyond which an expert keeps no sketches, and its adapter stays as it is
MAP_RIDGE = 0.3


@torch.no_grad()
def sketch(lesson: Lesson, backbone: Backbone) -> dict[str, Tensor]:
    ample = lesson.of_classes({name for name, n in lesson.counts.items() if n >= FEWEST_IMAGES})
    sample = ample.sample_per_class(MOST_IMAGES)
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
    for digests, pixels in sample.batches(batch_size_for(backbone)):
        for digest, hidden in zip(digests, backbone.shared(pixels).cpu(), strict=True):
            totals[sample.labels[digest]] = totals[sample.labels[digest]] + hidden
    return {name: (totals[name] / count).bfloat16() for name, count in sample.counts.items()}


def likeness(lesson: Lesson, network: Network, evidence: Evidence) -> float:
    """The share of the lesson's sketches that are taken for their own class.

    Signs average to a sign, but photographs to a blur. The old classes' sketches cannot show
    which, since the adapter may have been trained on them.
    """
    sketches, head = sketch(lesson, network.backbone), evidence.whole().head(evidence.classes)
    right = 0
    for name, hidden in sketches.items():
        features = network.features(hidden[None].to(network.backbone.device, torch.float32))
        right += evidence.classes[int(head.outputs(features).argmax())] == name
    return right / max(1, len(sketches))


class StandIns:
    def __init__(self, sketches: Mapping[int, Tensor], generator: torch.Generator) -> None:
        """`sketches` are the old classes', by class index."""
        self.targets = torch.tensor(list(sketches))
        self.sketches = torch.stack(list(sketches.values()))
        self.generator = generator

    def draw(self, departures: Tensor) -> tuple[Tensor, Tensor]:
        """A stand-in of a random old class for each departure, and its class index."""
        chosen = torch.randint(len(self.targets), (len(departures),), generator=self.generator)
        return self.sketches[chosen].float() + departures, self.targets[chosen]


def carry(evidence: Evidence, probes: Iterable[Tensor], old: Network, new: Network) -> Evidence:
    """The evidence as the new adapter would give it, by an affine map fitted on the probes."""
    pairs = [
        (old.features(hidden), new.features(hidden))
        for hidden in (batch.to(old.backbone.device) for batch in probes)
    ]
    before, after = (torch.cat(features) for features in zip(*pairs, strict=True))
    matrix, shift, misses = _fit_map(before, after)

    # What the map cannot foresee is counted as variation within each class.
    sums, held = evidence.pooled.features, evidence.held
    moved = replace(
        sums,
        totals=sums.totals @ matrix + sums.counts[:, None] * shift,
        scatter=matrix.T @ sums.scatter @ matrix,
    ).widened(misses * (sums.rows / len(misses)) ** 0.5)
    features = held.features @ matrix + shift + misses[torch.arange(len(held)) % len(misses)]
    pooled = replace(evidence.pooled, features=moved)
    return Evidence(evidence.classes, pooled, replace(held, features=features))


def _fit_map(before: Tensor, after: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Ridge regression towards the identity, and its leave-one-out errors."""
    centred = (before - before.mean(dim=0)).double()
    change = (after - after.mean(dim=0)).double() - centred
    gram = centred @ centred.T
    gram.diagonal().add_(MAP_RIDGE * gram.trace() / before.shape[1] + 1e-9)
    inverse = torch.linalg.inv(gram)
    duals = inverse @ change
    matrix = torch.eye(before.shape[1]) + (centred.T @ duals).float()
    shift = after.mean(dim=0) - before.mean(dim=0) @ matrix
    return matrix, shift, (duals / inverse.diagonal()[:, None]).float()
