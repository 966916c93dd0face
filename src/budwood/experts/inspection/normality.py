"""How an inspector learns, in bounded memory, and keeps in step with its expert."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from budwood.backbones import Backbone, batch_size_for
from budwood.backbones.linear import linear
from budwood.config import DEFAULT_UNKNOWN_RATE, FEWEST_FOR_UNKNOWN
from budwood.errors import DataError, ModelError
from budwood.experts.expert import Expert, in_memory
from budwood.experts.heads.head import Head
from budwood.experts.heads.solution import solve
from budwood.experts.heads.unknown import knots_around
from budwood.experts.inspection import inspector as looking
from budwood.experts.inspection.inspector import Examples, Inspector, codes_of, patches_of
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.memory.pictures import kept_pictures
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.statistics import Statistics
from budwood.experts.views import FINAL

BANK = 4096  # good patches
PATCHES_AT_ONCE = 16_384  # new ones, of which and the bank the next bank is chosen
SKETCH = 64  # random directions, along which that choice measures
GOOD_EXAMPLES, OTHER_EXAMPLES = 256, 512  # images
EXAMPLE_SHARE = 1 / 8  # of an example's patches: enough to hold its strangest under a later bank
TWINS = 5  # A good part is judged without the ones most like it, which may be its near-duplicates.
LEAST_DEVIATION = 0.01
NO_IMAGES = Dataset.of([], [])


def inspected(
    expert: Expert, earlier: Expert | None, offered: Dataset = NO_IMAGES, normal: str | None = None
) -> Expert:
    """The expert that follows `earlier`, with its inspector in step and these images at hand.

    `normal` becomes its normal class if it holds that class. Otherwise it keeps the earlier one.
    """
    earlier, is_named = earlier or expert, normal in expert.classes
    label = normal if is_named else earlier.normal
    if label is None or not (expert.can_learn or is_named):
        return expert
    followed = _followed(expert, earlier, label, offered)
    if is_named and followed.normal is None:
        raise DataError(
            f"To make '{normal}' the normal class of '{expert.name}', give some of its images "
            "again. The model has no patches of those that it learned before."
        )
    return followed


def _followed(expert: Expert, earlier: Expert, normal: str, offered: Dataset) -> Expert:
    expert.require_sums()
    labels = expert.seen_images()
    memory = Memory(earlier if earlier.normal == normal else None)
    memory.drop_all_but(labels, normal)
    if earlier.normal != normal:
        offered |= kept_pictures(expert)
    at_hand = offered.only(digest for digest in offered.labels if digest in labels)
    if not memory.take(at_hand, labels, normal, expert.backbone) and expert is earlier:
        return expert
    if not memory.good:
        return replace(expert, normal=None, inspector=None, examples=None)
    inspector = _fit(memory, labels, list(expert.classes), normal)
    return replace(expert, normal=normal, inspector=inspector, examples=in_memory(memory.stored()))


class Memory:
    """A bank of good patches, each with its image, and some images' strangest patches."""

    def __init__(self, expert: Expert | None) -> None:
        self.good: list[bytes] = []  # all that the bank was chosen from
        self.bank, self.owners = torch.empty(0), torch.empty(0, dtype=torch.long)
        self.examples: dict[bytes, Tensor] = {}  # as codes
        self.spot_size = 1
        if expert and expert.inspector and expert.examples:
            stored = expert.examples()
            self.good, self.bank, self.owners = stored.good, expert.inspector.good, stored.owners
            self.examples = dict(zip(stored.digests, stored.codes, strict=True))
            self.spot_size = stored.spot_size
            if len(self.owners) != len(self.bank) or self.spot_size > stored.codes.shape[1]:
                raise ModelError(f"The model is damaged: the patches of '{expert.name}' disagree.")

    def stored(self) -> Examples:
        codes = torch.stack(list(self.examples.values()))
        return Examples(self.good, self.owners, list(self.examples), codes, self.spot_size)

    def drop_all_but(self, labels: Mapping[bytes, str], normal: str) -> None:
        self.examples = {digest: x for digest, x in self.examples.items() if digest in labels}
        stays = torch.tensor([labels.get(digest) == normal for digest in self.good]).bool()
        self.bank, owners = self.bank[stays[self.owners]], self.owners[stays[self.owners]]
        self.good = [digest for digest in self.good if labels.get(digest) == normal]
        self.owners = stays.cumsum(dim=0)[owners] - 1

    def take(
        self, offered: Dataset, labels: Mapping[bytes, str], normal: str, backbone: Backbone
    ) -> bool:
        """Good images first, as the others' strangest patches depend on them. Was any new?"""
        wanted = _chosen({d: labels[d] for d in [*self.examples, *offered.labels]}, normal)
        had = set(self.good), set(self.examples)
        good = offered.only(d for d in offered.labels if labels[d] == normal and d not in had[0])
        for digests, patches in _patches(good, backbone, "Learning good parts"):
            self.spot_size = looking.spot_size(patches.shape[1])
            self._absorb(digests, patches)
            self._keep(digests, patches, wanted)
        # Of the images that a merge made good, these patches are all that is left.
        absorbed = set(self.good)
        if joined := [d for d in self.examples if labels[d] == normal and d not in absorbed]:
            self._absorb(joined, patches_of(torch.stack([self.examples[d] for d in joined])))
        if not len(self.bank) or not any(labels[d] == normal for d in self.examples):
            self.good = []
            return bool(had[0])
        others = offered.only(d for d in offered.labels if d in wanted and d not in self.examples)
        for digests, patches in _patches(others, backbone, "Looking for defects"):
            self._keep(digests, patches, wanted)
        self.examples = {d: self.examples[d] for d in sorted(self.examples) if d in wanted}
        return had != (set(self.good), set(self.examples))

    def distances(self, digests: list[bytes], patches: Tensor) -> Tensor:
        """From each patch to the bank, which a good image and its likes are left out of."""
        owners, columns = self.owners.unique(return_inverse=True)
        places = {digest: place for place, digest in enumerate(self.good)}
        twins = min(TWINS, len(owners) // 10)

        def cosines(digest: bytes, own: Tensor) -> Tensor:
            found = linear(own, self.bank, None)
            if digest not in places:
                return found.amax(dim=1)
            by_owner = found.new_full((len(own), len(owners)), -1)
            by_owner.scatter_reduce_(1, columns.expand_as(found), found, "amax")
            by_owner[:, owners == places[digest]] = -1
            by_owner[:, by_owner.mean(dim=0).topk(twins).indices] = -1
            # With no other good image, it can only be compared with itself.
            return torch.where(
                by_owner.amax(dim=1) > -1, by_owner.amax(dim=1), own @ own.mean(dim=0)
            )

        return looking.chord(torch.stack(list(map(cosines, digests, patches))))

    def _absorb(self, digests: list[bytes], patches: Tensor) -> None:
        owners = torch.arange(len(digests)).repeat_interleave(patches.shape[1]) + len(self.good)
        candidates = torch.cat([self.bank, patches_of(codes_of(patches)).flatten(0, 1)])
        chosen = _coreset(candidates)
        self.bank, self.owners = candidates[chosen], torch.cat([self.owners, owners])[chosen]
        self.good = [*self.good, *digests]

    def _keep(self, digests: list[bytes], patches: Tensor, wanted: set[bytes]) -> None:
        if rows := [row for row, digest in enumerate(digests) if digest in wanted]:
            digests, patches = [digests[row] for row in rows], patches[rows]
            size = math.ceil(EXAMPLE_SHARE * patches.shape[1])
            strange = looking.spot(patches, self.distances(digests, patches), size)
            self.examples.update(zip(digests, codes_of(strange), strict=True))


def _chosen(labels: Mapping[bytes, str], normal: str) -> set[bytes]:
    """The examples: each class's lowest hashes, which are a fair sample in any order of lessons."""
    earlier: Counter[str] = Counter()
    good: list[tuple[int, bytes]] = []
    others: list[tuple[int, bytes]] = []
    for digest, label in sorted(labels.items()):
        earlier[label] += 1
        (good if label == normal else others).append((earlier[label], digest))
    return {digest for _, digest in [*good[:GOOD_EXAMPLES], *sorted(others)[:OTHER_EXAMPLES]]}


@torch.no_grad()
def _patches(
    dataset: Dataset, backbone: Backbone, stage: str
) -> Iterator[tuple[list[bytes], Tensor]]:
    batches = dataset.batches(batch_size_for(backbone), stage) if dataset else ()
    images = (
        image
        for digests, pixels in batches
        for image in zip(
            digests, backbone.patch_features(backbone.shared(pixels)).cpu(), strict=True
        )
    )
    for first in images:
        some = dict([first, *islice(images, PATCHES_AT_ONCE // len(first[1]))])
        yield list(some), torch.stack(list(some.values()))


def _coreset(patches: Tensor) -> Tensor:
    """Greedy k-centre: each next patch is the farthest from those before, so rare ones stay."""
    if len(patches) <= BANK:
        return torch.arange(len(patches))
    directions = torch.randn(patches.shape[1], SKETCH, generator=torch.Generator().manual_seed(0))
    points = patches @ directions
    halves = points.square().sum(dim=1) / 2
    gaps, chosen = torch.full_like(halves, math.inf), [0]
    while len(chosen) < BANK:
        last = chosen[-1]
        torch.minimum(
            gaps, torch.addmv(halves + halves[last], points, points[last], alpha=-1), out=gaps
        )
        gaps[last] = -math.inf
        chosen.append(int(gaps.argmax()))
    return torch.tensor(chosen)


def _fit(memory: Memory, labels: Mapping[bytes, str], classes: list[str], normal: str) -> Inspector:
    digests, size = list(memory.examples), memory.spot_size
    patches = patches_of(torch.stack(list(memory.examples.values())))
    distances = memory.distances(digests, patches)
    places = {name: place for place, name in enumerate(classes)}
    targets = torch.tensor([places[labels[digest]] for digest in digests])
    is_good = targets == places[normal]

    held_out = looking.strangest(distances[is_good], size)
    usual, deviation = held_out.mean(), held_out.std(correction=0).clamp(min=LEAST_DEVIATION)
    knots = knots_around((held_out - usual) / deviation)
    at_default_rate = np.quantile(knots.numpy(), 1 - DEFAULT_UNKNOWN_RATE)
    spots = looking.spot_features(patches, distances, size)
    return Inspector(
        normal=places[normal],
        good=memory.bank,
        defects=looking.spot(patches, distances, size)[~is_good].flatten(0, 1),
        targets=targets[~is_good].repeat_interleave(size),
        head=_spot_head({digest: labels[digest] for digest in digests}, spots, classes),
        scale=torch.stack([usual, deviation, usual + deviation * float(at_default_rate)]),
        knots=knots if len(held_out) >= FEWEST_FOR_UNKNOWN else torch.empty(0),
    )


def _spot_head(labels: Mapping[bytes, str], spots: Tensor, classes: list[str]) -> Head:
    """A class that has no example, having been taught before the normal one, gets a logit of 0."""
    statistics = Statistics.of(Rows.of(labels, {FINAL: spots}, {FINAL: torch.zeros_like(spots)}))
    head = solve(statistics, [FINAL]).head
    into = torch.tensor([[float(own == name) for name in classes] for own in statistics.counts])
    return replace(head, weights={FINAL: head.weights[FINAL] @ into}, bias=head.bias @ into)
