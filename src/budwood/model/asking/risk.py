"""How many of the surest answers can be accepted, if a share of them must be right.

This is Learn then Test (Angelopoulos et al., 2021): each cut of the ranking is a hypothesis, tested
exactly, and the chance that any false one passes is held to 1 - confidence. Going down the ranking,
a test that passes hands its share of that chance on to the next (Wiens's fallback procedure). A
few cuts bring a share of their own, so that an early mistake does not end the search.
"""

import math
from collections.abc import Sequence
from itertools import accumulate


def acceptable(
    certainties: Sequence[float], correct: Sequence[bool], precision: float, confidence: float
) -> float | None:
    """The lowest certainty to accept, or None if the answers support none."""
    from scipy.special import bdtr  # the binomial distribution's lower tail

    ranked = sorted(zip(certainties, correct, strict=True), key=lambda answer: -answer[0])
    mistakes = accumulate(not is_right for _, is_right in ranked)
    starts = _starts(len(ranked), precision, confidence)
    least, allowed = None, 0.0
    for count, wrong in enumerate(mistakes, start=1):
        if count in starts:
            allowed += (1 - confidence) / len(starts)
        certainty = ranked[count - 1][0]
        splits_a_tie = count < len(ranked) and ranked[count][0] == certainty
        if allowed and not splits_a_tie:
            if bdtr(wrong, count, 1 - precision) <= allowed:
                least = certainty
            else:
                allowed = 0
    return least


def fewest_answers(precision: float, confidence: float) -> int:
    """That can support a promise, even if all are right."""
    return math.ceil(math.log(1 - confidence) / math.log(precision))


def _starts(answers: int, precision: float, confidence: float) -> list[int]:
    """As many doublings as fit, from the first cut that could pass with its share."""
    starts: list[int] = []
    while True:
        count = len(starts) + 1
        first = fewest_answers(precision, 1 - (1 - confidence) / count)
        if first * 2 ** (count - 1) > answers:
            return starts
        starts = [first * 2**doubling for doubling in range(count)]
