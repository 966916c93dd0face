"""Learning a new camera from unlabelled images: each class takes those that it is surest of.

A guess can be wrong, and then teaches the mistake. So only the sturdy head guesses, only where it
has proved itself, and the result is kept only if images that had no part in it gain.
"""

import math
from itertools import permutations
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts import policy
from budwood.experts.expert import Expert
from budwood.experts.heads.solution import Solution, solve
from budwood.experts.heads.validation import is_gain
from budwood.experts.memory.rows import Rows, Status
from budwood.experts.memory.statistics import Statistics
from budwood.experts.views import FINAL


class Guessed(NamedTuple):
    labels: dict[bytes, str]  # empty if the expert is better left as it is
    solution: Solution
    reason: str


def objection(expert: Expert) -> str | None:
    if not expert.can_learn:
        return "It was added without its sums, so it cannot learn more."
    if expert.normal is not None:
        return "It inspects parts, and a guess could teach it a defect as good."
    return "It knows one class, so it has nothing to guess." if len(expert.classes) == 1 else None


def guessed(expert: Expert, rows: Rows) -> Guessed:
    taught, meaning = expert.statistics(), expert.backbone.meaning
    before = solve(taught, expert.views, meaning)
    if (accuracy := before.sturdy_validation.accuracy or 0) < policy.FIT_TO_GUESS:
        return Guessed(
            {},
            before,
            f"Its classes are too alike to guess labels for: plain class means get {accuracy:.0%} "
            "of its held-out images right. Teach it some labelled images from this camera.",
        )

    sums, features = taught.sums(FINAL), rows.features[FINAL].values()[:, meaning]
    totals = sums.totals[:, meaning]
    midway = _midway(taught, totals, meaning)

    def guesses(among: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The places and classes of those that are taken, and the totals with them."""
        grown = totals
        for share in policy.GUESSED_SHARES:
            places, targets = _surest(_cosines(features[among], grown), midway, share)
            grown = totals.index_add(0, targets, features[among[places]])
        return among[places], targets, grown

    everyone = torch.tensor(sorted(range(len(rows)), key=rows.digests.__getitem__))
    places, targets, grown = guesses(everyone)
    is_sound = _are_distinct(grown - totals, totals)[targets]
    places, targets = places[is_sound], targets[is_sound]
    if len(places) < 2:
        return Guessed({}, before, "Too few of the images are clearly of a class that it knows.")
    gains = []
    for half, other in permutations([everyone[::2], everyone[1::2]]):
        old, new = (_leads(_cosines(features[other], each)) for each in (totals, guesses(half)[2]))
        gains += (new - old).tolist()
    if not is_gain({"": gains}):
        return Guessed({}, before, "Guesses for half of the images made the others no clearer.")

    classes = list(taught.counts)
    labels = {rows.digests[p]: classes[t] for p, t in zip(places, targets, strict=True)}
    # A guessed label can judge no head, so these images stand as an adapter's training images do.
    taken = rows[places.tolist()].relabelled(labels).marked(Status.TRAINED, labels)
    after = solve(taught + Statistics.of(taken), expert.views, meaning)
    if (before.validation.accuracy or 0) - (after.validation.accuracy or 0) >= policy.WORSE:
        return Guessed({}, before, "Its guesses made the images that you taught harder to tell.")
    return Guessed(labels, after, "Guesses for half of the images made the others clearer.")


def _cosines(features: Tensor, totals: Tensor) -> Tensor:
    return F.normalize(features) @ F.normalize(totals).T


def _are_distinct(guessed: Tensor, taught: Tensor) -> Tensor:
    """For each class, whether its guesses are more like what it was taught than like another's
    guesses. An untaught class that is shared out between two is not.
    """
    to_others = _cosines(guessed, guessed).fill_diagonal_(-1).amax(dim=1)
    return F.cosine_similarity(guessed, taught) > to_others


def _midway(taught: Statistics, totals: Tensor, meaning: slice) -> Tensor:
    """Between a taught image's usual cosine to its own class, and that to the nearest other one.

    An image of an untaught class is like the second, however clearly one class leads for it.
    """
    rows = taught.rows[taught.rows.have(FINAL).nonzero()[:, 0].tolist()]
    cosines = _cosines(rows.features[FINAL].values()[:, meaning], totals)
    return cosines.topk(2).values.median(dim=0).values.mean()


def _leads(cosines: Tensor) -> Tensor:
    best, second = cosines.topk(2).values.T
    return best - second


def _surest(cosines: Tensor, least: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Of the images that each class wins, that share with the longest leads, and their classes."""
    (best, winners), order = cosines.max(dim=1), _leads(cosines).argsort(descending=True)
    by_class = (order[winners[order] == target] for target in winners.unique())
    places = torch.cat([own[: math.ceil(share * len(own))] for own in by_class])
    places = places[best[places] > least]
    return places, winners[places]
