"""The linear opinions that a head adds up: one sturdy, and two fragile ones for each view.

Held-out images share their lesson's camera, so they cannot show that a view has learned the camera
in place of the thing. Plain class means of what the backbone takes an image to be are hard to fool
in that way. A discriminant sees far finer differences, but it plays up whatever never varies within
a class, and a class's camera is such a thing.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from budwood.experts import policy
from budwood.experts.heads.discriminant import Discriminant
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.statistics import Statistics
from budwood.experts.memory.sums import Sums
from budwood.experts.views import FINAL

SAMPLED_CLASSES = 256


class HeldOutImages(NamedTuple):
    """Rows in groups of near-duplicates. Each is judged by heads that never saw its group."""

    rows: Rows
    targets: Tensor
    groups: Sequence[Sequence[int]]
    asked: Tensor  # (2, images): which are judged as they are, and which as augmented too

    def class_means(self, sums: Sums, view: str) -> Tensor:
        """For each image, the mean of its class without its group."""
        features, have = self.rows.features[view].values(), self.rows.have(view).float()[:, None]
        owners = torch.zeros(len(features), dtype=torch.long)
        for number, group in enumerate(self.groups):
            owners[list(group)] = number
        both = torch.cat([features * have, have], dim=1)
        in_group = both.new_zeros(len(self.groups), both.shape[1]).index_add_(0, owners, both)
        totals, counts = in_group[owners].split([features.shape[1], 1], dim=1)
        return (sums.totals[self.targets] - totals) / (sums.counts[self.targets, None] - counts)


class Reading(NamedTuple):
    """Logits of `(features - centre) @ weights() * scales + bias`. A usual lead is about 1."""

    view: str
    centre: Tensor
    weights: Callable[[], Tensor]  # costly with many classes, and not needed if it gets no say
    scales: Tensor
    bias: Tensor
    held_out: Tensor  # the logits of the images that are asked


def sturdy(statistics: Statistics, sums: Sums, images: HeldOutImages, meaning: slice) -> Reading:
    """By the angle to each class's mean, in the `meaning` columns of the final view.

    It is not whitened. Only the directions in which augmentation moved those are played down.
    """
    means = sums.means[:, meaning].contiguous()
    damp = _damping(statistics.rows, meaning, _usual_gap(means, means))

    def directions_of(means: Tensor) -> Tensor:
        """For undamped features: their products with these are those of the damped two."""
        damped = means @ damp
        return damped / (damped * means).sum(dim=1, keepdim=True).clamp(min=1e-24).sqrt()

    directions = directions_of(means)
    lengths = (directions * means).sum(dim=1, keepdim=True).clamp(min=1e-12)
    unit = lengths.median() * (_usual_gap(means / lengths, directions) / 2).clamp(min=1e-6)
    usual = directions.mean(dim=0)

    features = images.rows.features[FINAL].values()
    both = torch.stack([features, features + images.rows.changes[FINAL].values()])[..., meaning]
    own = directions_of(images.class_means(sums, FINAL)[:, meaning])
    logits = both @ (directions - usual).T
    logits[:, torch.arange(len(own)), images.targets] = (both * (own - usual)).sum(dim=2)

    centre, weights = sums.means.mean(dim=0), torch.zeros(sums.means.T.shape)
    weights[meaning] = (directions - usual).T / unit
    held_out = logits[images.asked] / unit
    return Reading(FINAL, centre, lambda: weights, torch.ones(()), centre @ weights, held_out)


def _usual_gap(means: Tensor, duals: Tensor) -> Tensor:
    """The squared distance from a class to its nearest, where `means @ duals.T` are their products.

    It is a median, so that one distant class leaves the scale of the others as it was.
    """
    few, squares = (
        means[:, 0].argsort()[:: 1 + len(means) // SAMPLED_CLASSES],
        (means * duals).sum(1),
    )
    distances = squares[few, None] + squares - 2 * means[few] @ duals.T
    return distances.topk(min(2, len(means)), largest=False).values[:, -1].median()


def _damping(rows: Rows, meaning: slice, gap: Tensor) -> Tensor:
    """Slight where augmentation moves an image far less than the `gap` between classes."""
    changes = rows.changes[FINAL].values()[rows.changes[FINAL].steps > 0, meaning].double()
    scatter = changes.T @ changes
    allowed = (gap * len(changes) / (policy.DAMPING * len(scatter))).double()
    scatter /= allowed.maximum(1e-6 * scatter.trace()).clamp(min=1e-24)
    scatter.diagonal().add_(1)
    return torch.cholesky_inverse(torch.linalg.cholesky_ex(scatter).L).float()


def fragile(sums: Sums, images: HeldOutImages, view: str) -> list[Reading]:
    """By the angle to each whitened class mean, and by the distance from it.

    The mean of a few images is too long, which the distance holds against its class and the angle
    does not. Held-out images show which mixture of the two is right.
    """
    discriminant = Discriminant(sums)
    found = discriminant.held_out(images.rows, view, images.targets, images.groups)
    centre, weights, products = discriminant.centre, cache(discriminant.weights), found.products
    squares = discriminant.squares.clamp(min=1e-12)
    held_squares = found.mean_lengths.clamp(min=1e-12)
    lengths = found.lengths[images.asked] if images.asked.any() else squares
    length = lengths.median().clamp(min=1e-12).sqrt()
    unit, none = length * squares.median().sqrt(), torch.zeros_like(squares)
    forms = (
        (1 / (length * squares.sqrt()), none, products / (length * held_squares.sqrt())),
        (1 / unit, -squares / (2 * unit), (products - held_squares / 2) / unit),
    )
    return [
        Reading(view, centre, weights, scales, bias, held[images.asked])
        for scales, bias, held in forms
    ]
