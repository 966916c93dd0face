"""From statistics to a head and a detector, in closed form, and their validation."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from budwood.experts import policy
from budwood.experts.heads.discriminant import Discriminant
from budwood.experts.heads.head import Head
from budwood.experts.heads.stacking import view_weights
from budwood.experts.heads.unknown import ClassMeans, UnknownDetector, signals
from budwood.experts.heads.validation import Validation
from budwood.experts.memory.rows import Rows, Status
from budwood.experts.memory.statistics import Statistics
from budwood.experts.memory.sums import Sums
from budwood.experts.views import CONTENT, FINAL

Groups = Sequence[Sequence[int]]


class Solution(NamedTuple):
    statistics: Statistics
    head: Head
    detector: UnknownDetector
    validation: Validation


class ViewHead(NamedTuple):
    centre: Tensor
    weights: Tensor
    bias: Tensor
    held_out: Tensor  # logits shaped (2, images, classes): as they are, then as augmented


def solve(
    statistics: Statistics, views: Sequence[str], validated: int = policy.VALIDATED
) -> Solution:
    """The head comes from all the images, and its weights from about `validated` held-out ones."""
    rows, groups = _held_out(statistics, validated)
    targets = rows.targets(statistics.counts)
    judged = rows.statuses == Status.UNSEEN
    # Views are weighed on augmented images too, or one that follows the camera would look best.
    queries = torch.stack([judged, judged & (rows.changes[FINAL].steps > 0)])

    heads, means, distances = {}, {}, []
    for view in views:
        sums = statistics.sums(view)
        heads[view] = view_head(sums, rows, view, targets, groups, queries)
        if view in CONTENT:
            means[view] = ClassMeans.of(sums)
            distances.append(_held_out_distances(means[view], sums, rows, view, targets, groups))

    stacked = torch.stack([head.held_out[queries] for head in heads.values()])
    fitted = view_weights(stacked, targets.expand(2, -1)[queries], len(groups))
    weights = dict(zip(views, fitted, strict=True))
    head = Head.of(
        {view: heads[view].centre for view in views},
        {view: weights[view] * heads[view].weights for view in views},
        torch.stack([weights[view] * heads[view].bias for view in views]).sum(dim=0),
    )
    logits = torch.einsum("v,vnc->nc", fitted, stacked[:, : int(judged.sum())])
    detector = UnknownDetector.fit(means, signals([each[judged] for each in distances], logits))
    validation = Validation(
        list(statistics.counts),
        [rows.digests[place] for place in judged.nonzero()[:, 0].tolist()],
        [[rows.digests[place] for place in group] for group in groups],
        targets[judged],
        logits,
    )
    return Solution(statistics, head, detector, validation)


def _held_out(statistics: Statistics, most: int) -> tuple[Rows, Groups]:
    """Whole groups that leave their class a mean, and their places in the rows."""
    rows, final_counts = statistics.rows, statistics.final_counts()
    is_unseen = (rows.statuses == Status.UNSEEN).tolist()
    places: list[int] = []
    groups = []
    for group in statistics.groups():
        unseen = sum(is_unseen[place] for place in group)
        if len(places) < most and 0 < unseen < final_counts[rows.labels[group[0]]]:
            groups.append(list(range(len(places), len(places) + len(group))))
            places += group
    return rows[places], groups


def view_head(
    sums: Sums, rows: Rows, view: str, targets: Tensor, groups: Groups, queries: Tensor
) -> ViewHead:
    """Its logits are in units of an image's usual distance from its class, so views compare."""
    discriminant = Discriminant(sums)
    outputs, distances, left = discriminant.held_out(rows, view, targets, groups)
    between = -2 * discriminant.bias().mean()
    noises = distances / (1 + 1 / left)
    usual = noises[queries].mean() if queries.any() else torch.zeros(())
    unit = (usual + 0.01 * between if queries.any() else between).clamp(min=1e-12)

    # The noise in a mean of n images puts it further from every image, by their mean noise / n.
    judged, counts = queries[0], discriminant.counts
    typical = noises[0, judged].mean() if judged.any() else usual
    excess = torch.zeros(len(counts)).index_add_(0, targets[judged], noises[0, judged] - typical)
    share = policy.RARE_CLASS_ALLOWANCE / 2
    allowance = share * (typical + excess / counts) / counts
    # A held-out image has no say in its own class's allowance.
    outputs += allowance.expand(len(rows), -1).scatter(
        1, targets[:, None], share * typical / left[:, None]
    )
    bias = discriminant.bias() + allowance
    return ViewHead(discriminant.centre, discriminant.weights() / unit, bias / unit, outputs / unit)


def _held_out_distances(
    means: ClassMeans, sums: Sums, rows: Rows, view: str, targets: Tensor, groups: Groups
) -> Tensor:
    """To each class's mean, where that of its own is without its group."""
    features, have = rows.features[view].values(), rows.have(view).float()[:, None]
    owners = torch.tensor([g for g, group in enumerate(groups) for _ in group], dtype=torch.long)
    both = torch.cat([features * have, have], dim=1)
    in_group = both.new_zeros(len(groups), both.shape[1]).index_add_(0, owners, both)[owners]
    own = (sums.totals[targets] - in_group[:, :-1]) / (
        sums.counts[targets, None] - in_group[:, -1:]
    )
    to_own = ((features - own) / means.deviations).square().mean(dim=1, keepdim=True)
    return means.distances(features).scatter_(1, targets[:, None], to_own)
