"""From statistics to a head and a detector, in closed form, and their validation."""

from collections.abc import Sequence, Sized
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from budwood.experts import policy
from budwood.experts.heads import readings, settings
from budwood.experts.heads.head import Head
from budwood.experts.heads.readings import HeldOutImages, Reading
from budwood.experts.heads.settings import MEANING, Settings
from budwood.experts.heads.stacking import stacking_weights
from budwood.experts.heads.unknown import ClassMeans, UnknownDetector, signals
from budwood.experts.heads.validation import Validation
from budwood.experts.memory.rows import Status
from budwood.experts.memory.statistics import Statistics
from budwood.experts.views import CONTENT, FINAL

WHOLE = slice(None)


class Solution(NamedTuple):
    statistics: Statistics
    head: Head
    settings: Settings
    detector: UnknownDetector
    validation: Validation
    sturdy_validation: Validation  # of that head alone


def solve(statistics: Statistics, views: Sequence[str], meaning: slice = WHOLE) -> Solution:
    """The head comes from all the images, and its weights from held-out ones.

    `meaning` is the part of the final view that says what an image is.
    """
    images = _held_out(statistics)
    judged, classes = images.asked[0], list(statistics.counts)
    targets, asked_targets = images.targets[judged], images.targets.expand(2, -1)[images.asked]
    fragile, means, distances = [], {}, []
    for view in views:
        sums = statistics.sums(view)
        if view == FINAL:
            sturdy = readings.sturdy(statistics, sums, images, meaning)
        fragile += readings.fragile(sums, images, view)
        if view in CONTENT:
            means[view] = ClassMeans.of(sums)
            own = images.class_means(sums, view)
            features = images.rows.features[view].values()
            distances.append(means[view].held_out(features, images.targets, own)[judged])

    # In a large expert, the held-out groups are only a sample of those that bear a price.
    scenes = len(images.groups) * max(1, sum(statistics.counts.values()) / _most_held_out(classes))
    head, logits = stacked([sturdy, *fragile], asked_targets, scenes)
    alone = sturdy._replace(
        view=MEANING, centre=sturdy.centre[meaning], weights=lambda: sturdy.weights()[meaning]
    )
    plain_head, plain = stacked([alone], asked_targets, scenes)
    logits, plain = logits[: len(targets)], plain[: len(targets)]  # of the images as they are
    apart = settings.set_apart(statistics.rows, classes)
    trust = settings.trust_in(logits, plain, targets, apart, len(images.groups))
    digests = images.rows.digests
    validation = Validation(
        classes,
        [digests[place] for place in judged.nonzero()[:, 0].tolist()],
        [[digests[place] for place in group] for group in images.groups],
        targets,
        settings.weighed(logits, plain, apart, trust),
    )
    return Solution(
        statistics,
        head,
        Settings(apart, plain_head, trust),
        UnknownDetector.fit(means, signals(distances, logits)),
        validation,
        replace(validation, probabilities=plain.softmax(dim=1)),
    )


def stacked(opinions: Sequence[Reading], targets: Tensor, groups: float) -> tuple[Head, Tensor]:
    """The readings as one head, and its held-out logits. The sturdy one comes first."""
    weights = stacking_weights([each.held_out for each in opinions], targets, groups)
    centres = {each.view: each.centre for each in opinions}
    bias, logits = torch.zeros_like(opinions[0].bias), torch.zeros_like(opinions[0].held_out)
    matrices = {view: torch.zeros(len(centre), len(bias)) for view, centre in centres.items()}
    for weight, each in zip(weights.tolist(), opinions, strict=True):
        if weight:
            matrices[each.view].addcmul_(each.weights(), weight * each.scales)
            shift = (centres[each.view] - each.centre) @ each.weights() * each.scales
            bias += weight * (each.bias + shift)
            logits.add_(each.held_out, alpha=weight)
    return Head.of(centres, matrices, bias), logits


def _most_held_out(classes: Sized) -> int:
    """Each is scored against every class, so with thousands of those a smaller sample is judged."""
    return min(policy.VALIDATED, max(policy.VALIDATED // 4, policy.MOST_SCORES // len(classes)))


def _held_out(statistics: Statistics) -> HeldOutImages:
    """The first groups that leave their class a mean, up to about `_most_held_out` images."""
    rows, final_counts = statistics.rows, statistics.final_counts()
    is_unseen = rows.statuses == Status.UNSEEN
    places: list[int] = []
    groups, most = [], _most_held_out(statistics.counts)
    for group in statistics.groups():
        left = final_counts[rows.labels[group[0]]]
        if len(places) < most and 0 < is_unseen[group].sum() < left:
            groups.append(list(range(len(places), len(places) + len(group))))
            places += group
    rows, judged = rows[places], is_unseen[places]
    # Readings are weighed on augmented images too, or one that follows the light would look best.
    asked = torch.stack([judged, judged & (rows.changes[FINAL].steps > 0)])
    return HeldOutImages(rows, rows.targets(statistics.counts), groups, asked)
