"""Which unlabelled images are worth a label, and which unknown ones belong together."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from budwood.experts import policy
from budwood.experts.heads.grouping import average_linkage
from budwood.experts.insight.similarity import duplicate_reach, nearest_distances, squared_distances

TAUGHT_SAMPLE = 1024


def doubt(margin: float, unknown_level: float) -> float:
    """From 0 to 1. `margin` is the best score less the second."""
    return max(1 - margin, unknown_level**policy.DOUBT_POWER, 1e-6)


def herd(pool: Tensor, doubts: Tensor, taught: Tensor, count: int) -> list[int]:
    """Uncertainty herding (Bae et al., 2025): each pick covers the most doubt that is still bare.

    So it is doubtful, typical of other doubtful ones, and unlike all that is taught or picked.
    """
    distances, from_taught = squared_distances(pool, pool), nearest_distances(pool, taught)
    is_twin = distances < duplicate_reach(pool)
    bandwidth = policy.LABEL_REACH * distances.median().clamp(min=1e-6)
    nearness, covered = distances.div_(-bandwidth).exp_(), (-from_taught / bandwidth).exp()
    is_open = torch.ones(len(pool), dtype=torch.bool)

    def picks() -> Iterator[int]:
        while is_open.any():
            gains = (nearness - covered).clamp_(min=0) @ doubts.sqrt()
            pick = int(gains.masked_fill_(~is_open, -1).argmax())
            torch.maximum(covered, nearness[pick], out=covered)
            is_open[is_twin[pick]] = is_open[pick] = False
            yield pick

    return list(islice(picks(), count))


def possible_classes(unknown: Tensor, taught: Tensor, targets: Tensor) -> list[list[int]]:
    """Groups whose images are about as near to each other as those of one taught class are."""
    if len(unknown) < policy.SMALLEST_NEW_CLASS:
        return []
    step = max(1, len(taught) // TAUGHT_SAMPLE)
    among_taught = squared_distances(taught[::step], taught[::step])
    is_alike = (targets[::step, None] == targets[::step]).fill_diagonal_(False)
    distances = squared_distances(unknown, unknown)
    within = among_taught[is_alike] if is_alike.any() else distances
    reach = (within.mean() + within.std()).clamp(min=1e-6)
    groups = average_linkage(distances / reach, len(unknown))
    return sorted((g for g in groups if len(g) >= policy.SMALLEST_NEW_CLASS), key=len, reverse=True)
