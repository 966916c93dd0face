"""The linear opinions that a head adds up: one sturdy, and two fragile ones for each view.

Held-out images share their lesson's camera, so they cannot show that a view has learned the camera
in place of the thing. Plain class means of what the backbone takes an image to be are hard to fool
in that way. A discriminant sees far finer differences, but it plays up whatever never varies within
a class, and a class's camera is such a thing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts.heads.discriminant import Discriminant
from budwood.experts.memory.rows import Rows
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
    """Logits of `(features - centre) @ weights + bias`, in which a usual lead is about 1."""

    view: str
    centre: Tensor
    weights: Tensor
    bias: Tensor
    held_out: Tensor  # the logits of the images that are asked


def sturdy(sums: Sums, images: HeldOutImages, meaning: slice) -> Reading:
    """By the angle to each class's mean, in the `meaning` columns of the final view."""
    means = sums.means[:, meaning]
    directions = F.normalize(means)
    few = directions[directions[:, 0].argsort()[:: 1 + len(means) // SAMPLED_CLASSES]]
    # Medians, so that one distant class leaves the scale of the others as it was.
    gap = (1 - (few @ directions.T).topk(min(2, len(means))).values[:, -1]).median()
    unit = means.norm(dim=1).median().clamp(min=1e-12) * gap.clamp(min=1e-6)
    usual = directions.mean(dim=0)

    features = images.rows.features[FINAL].values()
    both = torch.stack([features, features + images.rows.changes[FINAL].values()])[..., meaning]
    own = F.normalize(images.class_means(sums, FINAL)[:, meaning])
    logits = both @ (directions - usual).T
    logits[:, torch.arange(len(own)), images.targets] = (both * (own - usual)).sum(dim=2)

    centre, weights = sums.means.mean(dim=0), torch.zeros_like(sums.means.T)
    weights[meaning] = (directions - usual).T / unit
    return Reading(FINAL, centre, weights, centre @ weights, logits[images.asked] / unit)


def fragile(sums: Sums, images: HeldOutImages, view: str) -> list[Reading]:
    """By the angle to each whitened class mean, and by the distance from it.

    The mean of a few images is too long, which the distance holds against its class and the angle
    does not. Held-out images show which mixture of the two is right.
    """
    discriminant = Discriminant(sums)
    found = discriminant.held_out(images.rows, view, images.targets, images.groups)
    centre, weights, products = discriminant.centre, discriminant.weights(), found.products
    squares = discriminant.means.square().sum(dim=1).clamp(min=1e-12)
    held_squares = found.mean_lengths.clamp(min=1e-12)
    lengths = found.lengths[images.asked] if images.asked.any() else squares
    length = lengths.median().clamp(min=1e-12).sqrt()
    unit, none = length * squares.median().sqrt(), torch.zeros_like(squares)
    forms = (
        (weights / (length * squares.sqrt()), none, products / (length * held_squares.sqrt())),
        (weights / unit, -squares / (2 * unit), (products - held_squares / 2) / unit),
    )
    return [Reading(view, centre, matrix, bias, held[images.asked]) for matrix, bias, held in forms]
