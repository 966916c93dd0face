"""Finds against true boxes, as COCO scores them at an overlap of a half."""

from collections.abc import Sequence

import numpy as np

from budwood.data.boxes import Box
from budwood.subjects.geometry import Array, overlaps

ENOUGH_OVERLAP = 0.5
RECALLS = np.linspace(0, 1, 101)


def edges_of(boxes: Sequence[Box]) -> Array:
    return np.array([box[:4] for box in boxes], float).reshape(-1, 4)


def matches(found: Sequence[Box], true: Sequence[Box]) -> list[int | None]:
    """For each find, the true box of its label that it takes. The surest choose first."""
    overlap = overlaps(edges_of(found), edges_of(true))
    overlap *= np.array([[a.label == b.label for b in true] for a in found]).reshape(overlap.shape)
    taken: list[int | None] = [None] * len(found)
    for at in sorted(range(len(found)), key=lambda at: -found[at].score) if true else ():
        if overlap[at, best := int(overlap[at].argmax())] >= ENOUGH_OVERLAP:
            taken[at], overlap[:, best] = best, 0
    return taken


def average_precision(finds: Sequence[tuple[float, bool]], boxes: int) -> float:
    """Of one class, from each find's score and whether it took one of the true `boxes`."""
    hits = np.cumsum([is_hit for _, is_hit in sorted(finds, key=lambda find: -find[0])])
    precision = hits / np.arange(1, len(hits) + 1)
    best_beyond = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return float(best_beyond[np.searchsorted(hits / boxes, RECALLS)].mean())
