"""Each image's class probabilities, under heads that never saw its label."""

from collections.abc import Sequence

import torch
from torch import Tensor

from budwood.experts.heads import readings
from budwood.experts.heads.grouping import groups_by_class
from budwood.experts.heads.readings import HeldOutImages
from budwood.experts.heads.solution import stacked
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.statistics import Statistics
from budwood.experts.views import FINAL


def held_out_logits(
    rows: Rows, statistics: Statistics, views: Sequence[str], meaning: slice
) -> tuple[list[int], Tensor]:
    """The places of the rows whose class has another image, and their logits.

    `statistics` include the rows. Each image is judged once without itself, when its
    near-duplicates can contradict it, and once without them too, when they cannot vouch for it.
    """
    places = [place for place, label in enumerate(rows.labels) if statistics.counts[label] > 1]
    rows, logits = rows[places], torch.zeros(len(places), len(statistics.counts))
    if not places:
        return places, logits
    targets = rows.targets(statistics.counts)
    as_they_are = torch.tensor([[True], [False]]).expand(-1, len(rows))
    alone = [[place] for place in range(len(rows))]
    together = [group for own in groups_by_class(rows, statistics.counts).values() for group in own]
    sums = {view: statistics.sums(view) for view in views}
    for groups in (alone, together):
        images = HeldOutImages(rows, targets, groups, as_they_are)
        opinions = [readings.sturdy(statistics, sums[FINAL], images, meaning)]
        opinions += [each for view in views for each in readings.fragile(sums[view], images, view)]
        logits += stacked(opinions, targets, len(groups))[1] / 2
    return places, logits
