"""Near-duplicates, such as frames of one scene. Held out one at a time, they flatter a head.

Images of a class are a group while they are nearer to each other, on average, than to the nearest
image of another class. That needs no threshold, and the order of learning has no say in it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts import policy
from budwood.experts.memory.rows import Rows, Status
from budwood.experts.views import FINAL, VIEWS

ROWS_AT_ONCE = 512


def groups_by_class(rows: Rows, counts: Mapping[str, int]) -> dict[str, list[list[int]]]:
    """Places in `rows`, in the order of their hashes. An adapter's training images are in none."""
    members = defaultdict(list)
    statuses = rows.statuses.tolist()
    for place in sorted(range(len(rows)), key=rows.digests.__getitem__):
        if statuses[place] != Status.TRAINED:
            members[rows.labels[place]].append(place)
    # An adapter draws each class together, so the final view serves only where there is no other.
    views = [name for name in rows.features if name in VIEWS and VIEWS[name].shows_scene] or [FINAL]
    targets = rows.targets(counts)
    in_views = (_relative(rows.features[v].values(), targets, members.values()) for v in views)
    groups = {}
    for (name, places), *distances in zip(members.items(), *in_views, strict=True):
        largest = min(policy.LARGEST_GROUP, 2 * counts[name] // 3)  # so the class keeps a mean
        linked = average_linkage(torch.stack(distances).amin(dim=0), largest)
        groups[name] = [[places[i] for i in group] for group in linked]
    return groups


def _relative(features: Tensor, targets: Tensor, classes: Iterable[list[int]]) -> list[Tensor]:
    """The distances within each class, over its images' distances to the nearest other class."""
    features -= features.mean(dim=0)
    reach = _distances_to_other_classes(features, targets)
    return [
        2 * _distances(features[own], features[own]) / (reach[own] + reach[own, None] + 1e-9)
        for own in classes
    ]


def _distances_to_other_classes(features: Tensor, targets: Tensor) -> Tensor:
    """With no other class, so large that only their order decides which images are grouped."""
    parts = zip(features.split(ROWS_AT_ONCE), targets.split(ROWS_AT_ONCE), strict=True)
    nearest = [
        _distances(few, features).masked_fill_(own[:, None] == targets, 1e9).amin(dim=1)
        for few, own in parts
    ]
    return torch.cat(nearest) if len(features) else torch.empty(0)


def _distances(a: Tensor, b: Tensor) -> Tensor:
    squares = a.square().sum(dim=1, keepdim=True) + b.square().sum(dim=1)
    return squares.sub_(a @ b.T, alpha=2).clamp_(min=0).sqrt_()


def average_linkage(distances: Tensor, largest: int) -> list[list[int]]:
    """Joins groups that are each other's nearest, while their mean distance is under 1."""
    *_, last = linkage(distances, 1, largest)
    return [group.nonzero()[:, 0].tolist() for group in F.one_hot(last.owners).T]


class Round(NamedTuple):
    owners: Tensor  # each point's group
    widest: float  # the greatest mean distance that was joined to make them


def linkage(distances: Tensor, reach: float, largest: int) -> Iterator[Round]:
    """The groups after each round of joins, from single points on."""
    owners, sizes = torch.arange(len(distances)), torch.ones(len(distances))
    totals, widest = distances + distances.T, 0.0
    while True:
        yield Round(owners, widest)
        means = totals / (2 * sizes * sizes[:, None])
        means = means.masked_fill(sizes + sizes[:, None] > largest, reach).fill_diagonal_(reach)
        (least, nearest), own = means.min(dim=1), torch.arange(len(sizes))
        joins = (least < reach) & (nearest[nearest] == own) & (nearest < own)
        if not joins.any():
            return
        widest = max(widest, float(least[joins].max()))
        into = torch.where(joins, nearest, own).unique(return_inverse=True)[1]
        owners, count = into[owners], int(into.max()) + 1
        sizes = sizes.new_zeros(count).index_add_(0, into, sizes)
        totals = totals.new_zeros(count, len(into)).index_add_(0, into, totals)
        totals = totals.new_zeros(count, count).index_add_(1, into, totals)
