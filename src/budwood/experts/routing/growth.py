"""Whether images of new classes join the nearest expert, or are a domain that gets its own."""

import re
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import torch

from budwood.backbones import Backbone, batch_size_for
from budwood.backbones.companion import has_companion
from budwood.experts import policy
from budwood.experts.expert import Expert
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.extraction import Extractor
from budwood.experts.network import Network
from budwood.experts.routing.novelty import Novelty, estrangement, novelty
from budwood.experts.routing.router import Router
from budwood.experts.views import CNN, frozen_features
from budwood.wording import listed


class Placement(NamedTuple):
    host: Expert | None  # None: grow
    reason: str
    strangers: Collection[str] = ()  # classes that the host may not take


def place(
    dataset: Dataset, experts: Sequence[Expert], extractor: Extractor, in_order: bool
) -> Placement:
    """`in_order` is for a stream, whose domains may well arrive one class at a time."""
    for host in by_nearness(dataset, experts):
        strangers = dataset.counts.keys() - may_join(dataset, host, extractor)
        if len(strangers) < len(dataset.counts) / 2:
            break
    else:
        unlike = f"They are not like the images of {listed(expert.name for expert in experts)}."
        return Placement(None, unlike if experts else "The model had no expert to take them.")
    if strangers:
        return Placement(host, "They are like its images.", strangers)
    if not host.backbone.layers("later"):
        return Placement(host, "A backbone that takes no adapter needs no other expert.")
    if not _can_be_judged(dataset) or (len(dataset.counts) == 1 and not in_order):
        return Placement(
            host, "Too few images or classes to tell a new domain, so the nearest one."
        )
    rows = extractor.statistics(dataset, host.network).rows
    found = novelty(rows, host.statistics().rows, _meaning(host.backbone))
    measure = f"novelty {found.amount:.2f} against '{host.name}'"
    if found.is_new_domain:
        return Placement(None, f"A new domain: {measure}.")
    cause = ", which another camera would explain" if found.is_camera else ""
    return Placement(host, f"A known domain: {measure}{cause}.")


def new_name(taken: Container[str]) -> str:
    return next(name for number in count(1) if (name := f"expert-{number}") not in taken)


def may_join(dataset: Dataset, expert: Expert, extractor: Extractor) -> set[str]:
    """The classes that may join it without a task's name.

    A task that the user has named is changed only on evidence that they are of its domain. Being
    the nearest is none, and nor is a name that they share.
    """
    if re.fullmatch(r"expert-\d+", expert.name):
        return set(dataset.counts)
    rows = extractor.statistics(dataset, expert.network).rows
    found = estrangement(rows, expert.statistics().rows)
    mostly_joins = sum(amount < 0 for amount in found.values()) > len(found) / 2
    return {name for name in found if found[name] < policy.WITH_ITS_LESSON * mostly_joins}


def _meaning(backbone: Backbone) -> slice | None:
    """Only of the default backbone is it known that unrelated things lie at right angles."""
    return backbone.meaning if has_companion(backbone) else None


@torch.no_grad()
def by_nearness(dataset: Dataset, experts: Sequence[Expert]) -> Sequence[Expert]:
    if len(experts) <= 1:
        return experts
    backbone, router = experts[0].backbone, Router(experts)
    views = [] if router.directions is None else [CNN]
    costs = [
        router.costs(frozen_features(backbone, pixels, backbone.shared(pixels), views))
        for _, pixels in dataset.sample(policy.COMPARED).batches(batch_size_for(backbone))
    ]
    return [experts[place] for place in torch.cat(costs).median(dim=0).values.argsort(stable=True)]


def domains(dataset: Dataset, plain: Callable[[], Network], extractor: Extractor) -> list[Dataset]:
    """A chunk of a stream, sorted into datasets of one domain each."""
    pieces = list(_pieces(dataset))
    if len(pieces) == 1 or not plain().backbone.layers("later"):
        return [dataset]

    def between(a: Dataset, b: Dataset) -> Novelty:
        first, second = (extractor.statistics(each, plain()).rows for each in (a, b))
        return novelty(first, second, _meaning(plain().backbone))

    groups: list[Dataset] = []
    latest = 0
    for run in _runs(pieces, between, extractor):
        found = [between(run, group) for group in groups]
        # A stream mostly stays in its domain, though a broad one may look nearer.
        if not groups or found[latest].is_new_domain:
            alike = [place for place, each in enumerate(found) if not each.is_new_domain]
            latest = min(alike, key=found.__getitem__, default=len(groups))
        if latest == len(groups):
            groups.append(run)
        else:
            groups[latest] = extractor.joined(groups[latest], run)
    return groups


def _runs(
    pieces: Sequence[Dataset], between: Callable[[Dataset, Dataset], Novelty], extractor: Extractor
) -> list[Dataset]:
    """A lone class shows its domain badly, so it takes in the next, unless a domain ends there."""
    runs = [pieces[0]]
    for piece in pieces[1:]:
        last = runs[-1]
        ends = len(last.counts) > 1 or between(last, piece).is_new_domain
        if not ends and len(runs) > 1:
            ends = between(runs[-2], piece).is_new_domain > between(runs[-2], last).is_new_domain
        if ends:
            runs.append(piece)
        else:
            runs[-1] = extractor.joined(last, piece)
    return runs


def _pieces(dataset: Dataset) -> Iterator[Dataset]:
    """Cut the images, in their order, wherever no class goes on."""
    digests, labels = list(dataset.labels), list(dataset.labels.values())
    last_seen = {label: position for position, label in enumerate(labels)}
    start = reach = 0
    for position, label in enumerate(labels):
        reach = max(reach, last_seen[label])
        if position == reach:
            piece = dataset.only(digests[start : reach + 1])
            rest = dataset.only(digests[reach + 1 :])
            if not rest or (_can_be_judged(piece) and _can_be_judged(rest)):
                yield piece
                start = reach + 1


def _can_be_judged(dataset: Dataset) -> bool:
    return len(dataset) >= policy.FEWEST_TO_GROW and max(dataset.counts.values()) >= 2
