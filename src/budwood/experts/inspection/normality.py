"""How an inspector learns, in bounded memory, and keeps in step with its expert."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from budwood.backbones import Backbone, batch_size_for
from budwood.config import DEFAULT_UNKNOWN_RATE
from budwood.errors import DataError
from budwood.experts import policy
from budwood.experts.expert import Expert, in_memory
from budwood.experts.heads.head import Head
from budwood.experts.heads.solution import solve
from budwood.experts.heads.unknown import knots_around
from budwood.experts.inspection import inspector as looking
from budwood.experts.inspection.inspector import Inspector, patches_of
from budwood.experts.inspection.memory import Memory, far_out
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.memory.pictures import kept_pictures
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.statistics import Statistics
from budwood.experts.views import FINAL, ROUTING

PATCHES_AT_ONCE = 16_384  # new ones, of which and the bank the next bank is chosen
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


def strays(expert: Expert) -> list[bytes]:
    """The images of its normal class that are set aside, until more like them are taught."""
    if expert.examples is None:
        return []
    examples, labels = expert.examples(), expert.seen_images()
    return sorted(
        d for d in set(examples.digests) - set(examples.good) if labels[d] == expert.normal
    )


def strays_among(good: Dataset, backbone: Backbone) -> dict[bytes, float]:
    """Those that a lesson of these good parts would set aside, and how far out each is."""
    return _take_good(Memory(), good, list(good.labels), backbone)


def _followed(expert: Expert, earlier: Expert, normal: str, offered: Dataset) -> Expert:
    expert.require_sums()
    labels = expert.seen_images()
    good = {digest for digest, label in labels.items() if label == normal}
    if earlier.normal != normal:
        offered |= kept_pictures(expert)
    memory = Memory(earlier if earlier.normal == normal else None)
    if len(memory.banks) == 1 and {*memory.good, *memory.examples} <= offered.labels.keys():
        memory, earlier = Memory(), replace(earlier)  # One of format 2 can gain its regions.
    memory.keep_examples(labels)
    memory.keep_good(good)
    had = set(memory.good), set(memory.examples)

    # Good images first, as the others' strangest patches depend on them.
    # The bank cannot show more images than it has patches, so a larger lesson gives a sample.
    sample = offered.only(d for d in offered.labels if d in good).sample(policy.BANK).labels
    new = offered.only(d for d in offered.labels if d in sample and d not in had[0])
    _take_good(memory, new, [d for d in memory.examples if d in good], expert.backbone)
    if not all(len(bank.owners) for bank in memory.banks) or good.isdisjoint(memory.examples):
        return replace(expert, normal=None, inspector=None, examples=None)
    at_hand = [*memory.examples, *offered.labels]
    wanted = _fair_sample({d: labels[d] for d in at_hand if d in labels and d not in good})
    others = offered.only(d for d in offered.labels if d in wanted and d not in had[1])
    for digests, patches in _patches(others, expert.backbone, "Looking for defects"):
        memory.add_examples(digests, patches)
    memory.keep_examples(wanted | good)

    if expert is earlier and had == (set(memory.good), set(memory.examples)):
        return expert
    inspector = _fit(memory, labels, list(expert.classes), normal)
    return replace(expert, normal=normal, inspector=inspector, examples=in_memory(memory.stored()))


def _take_good(
    memory: Memory, new: Dataset, examples: list[bytes], backbone: Backbone
) -> dict[bytes, float]:
    """Returns the strays. Earlier ones are among the good `examples`, and are judged again."""
    good = {*examples, *new.labels}
    others = set(memory.examples) - good

    def sifted() -> dict[bytes, float]:
        absorbed = set(memory.good)
        if waiting := [d for d in memory.examples if d in good and d not in absorbed]:
            memory.take_for_good(waiting)
        found = memory.set_strays_aside() if good.intersection(memory.examples) else {}
        absorbed = set(memory.good)
        # The lowest hashes are a fair sample in any order of lessons.
        sample = [d for d in memory.examples if d in absorbed]
        aside = [d for d in memory.examples if d in good and d not in absorbed]
        most = policy.GOOD_EXAMPLES
        memory.keep_examples({*others, *sample[:most], *aside[:most]})
        return found

    # What is left of an image that is at hand makes way for the whole of it.
    memory.keep_examples(set(memory.examples) - new.labels.keys())
    found = {} if new else sifted()
    for digests, patches in _patches(new, backbone, "Learning good parts"):
        memory.add_good(digests, patches)
        found = sifted()
    return found


def _fair_sample(labels: Mapping[bytes, str]) -> set[bytes]:
    """Each class's lowest hashes, in turn."""
    earlier: Counter[str] = Counter()
    ranks = {}
    for digest, label in sorted(labels.items()):
        ranks[digest] = earlier[label] = earlier[label] + 1
    return set(sorted(ranks, key=ranks.__getitem__)[: policy.OTHER_EXAMPLES])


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


def _fit(memory: Memory, labels: Mapping[bytes, str], classes: list[str], normal: str) -> Inspector:
    (bank, *regions), absorbed = memory.banks, set(memory.good)
    measured = memory.held_out(bank)
    held_out = torch.tensor([*measured.values()])
    held_out = held_out[held_out <= far_out(measured)]  # A rare kind must not blind it to defects.
    usual, deviation = held_out.mean(), held_out.std(correction=0).clamp(min=policy.LEAST_DEVIATION)
    knots = knots_around((held_out - usual) / deviation)
    threshold = usual + deviation * float(np.quantile(knots.numpy(), 1 - DEFAULT_UNKNOWN_RATE))

    digests = [d for d in memory.examples if d in absorbed or labels[d] != normal]
    patches, size = patches_of(bank.codes(digests)), bank.spot_size
    distances = memory.distances(bank, digests, patches)
    places = {name: place for place, name in enumerate(classes)}
    targets = torch.tensor([places[labels[digest]] for digest in digests])
    is_defect, spots = targets != places[normal], looking.spot_features(patches, distances, size)
    return Inspector(
        normal=places[normal],
        good=bank.patches,
        defects=looking.spot(patches, distances, size)[is_defect].flatten(0, 1),
        targets=targets[is_defect].repeat_interleave(size),
        head=_spot_head({digest: labels[digest] for digest in digests}, spots, classes),
        scale=torch.stack([usual, deviation, threshold]),
        knots=knots,
        regions=regions[0].patches if regions else None,
        # Only a region that is far out passes the threshold, so regions add next to no false alarm.
        region_weight=threshold / far_out(memory.held_out(regions[0])) if regions else None,
    )


def _spot_head(labels: Mapping[bytes, str], spots: Tensor, classes: list[str]) -> Head:
    """A class that has no example, having been taught before the normal one, gets a logit of 0."""
    features = {FINAL: spots, ROUTING: torch.zeros(len(spots), 1)}  # A spot shows no setting.
    unchanged = {view: torch.zeros_like(each) for view, each in features.items()}
    statistics = Statistics.of(Rows.of(labels, features, unchanged))
    head = solve(statistics, [FINAL]).head
    into = torch.tensor([[float(own == name) for name in classes] for own in statistics.counts])
    return replace(head, weights={FINAL: head.weights[FINAL] @ into}, bias=head.bias @ into)
