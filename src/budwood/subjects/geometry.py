"""Boxes as rows of left, top, right and bottom, and the tiles that a frame is searched in.

It imports nothing of budwood, since an export's example.py carries a copy of it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]
# From one tile's pixels to boxes in shares of its sides, and their presence.
Look = Callable[[Array], Sequence[Array]]

TILE_GROWTH = 1.2  # so that a small subject lies whole in some tile
SAME_SUBJECT = 0.5  # the overlap above which two finds are one
FAINTEST, LIKELY = 0.05, 0.5  # presences; at the second, as many are missed as are made up
MOST_FINDS = 300


def overlaps(a: Array, b: Array) -> Array:
    """The intersection over the union of each pair."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(2)
    return shared / np.maximum(areas(a)[:, None] + areas(b) - shared, 1e-12)


def areas(boxes: Array) -> Array:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def tiles(image: Image.Image, size: int, depth: int) -> Iterator[tuple[Array, Array]]:
    """The whole picture, then 2×2 tiles, 4×4 and so on, while they show more: place and pixels."""
    whole = np.array([*image.size, *image.size])
    for across in (2**level for level in range(min(depth, most_depth(image, size)) + 1)):
        side = min(1, TILE_GROWTH / across)
        starts = np.linspace(0, 1 - side, across)
        for left, top in ((left, top) for top in starts for left in starts):
            place = np.array([left, top, left + side, top + side])
            part = tuple((place * whole).clip(0, whole))
            yield place, np.array(image.resize((size, size), Image.Resampling.BICUBIC, part))


def most_depth(image: Image.Image, size: int) -> int:
    return max(0, round(np.log2(max(image.size) / size) - 0.1))


def search(image: Image.Image, look: Look, size: int, depth: int) -> tuple[Array, Array]:
    """Each subject's box in whole pixels, and its presence, the surest first."""
    boxes, presence = finds((place, *look(pixels)) for place, pixels in tiles(image, size, depth))
    edges = np.rint(boxes * [*image.size, *image.size]).astype(int)
    starts = np.minimum(edges[:, :2], np.subtract(image.size, 1))
    return np.hstack([starts, np.maximum(edges[:, 2:], starts + 1)]), presence


def finds(looks: Iterable[Sequence[Array]], faintest: float = FAINTEST) -> tuple[Array, Array]:
    """From each tile's place, boxes and presence. A box that a tile cuts is left to another."""
    boxes, presence = [], []
    for place, own, own_presence in looks:
        is_cut = (abs(own - [0, 0, 1, 1]) < 0.01) & (abs(place - [0, 0, 1, 1]) > 0.01)
        kept = ~is_cut.any(1) & (own_presence >= faintest)
        boxes.append(own[kept] * np.tile(place[2:] - place[:2], 2) + np.tile(place[:2], 2))
        presence.append(own_presence[kept])
    every, strengths = np.concatenate(boxes), np.concatenate(presence)
    order = np.argsort(-strengths, kind="stable")
    surest: list[int] = []
    while len(order) and len(surest) < MOST_FINDS:
        surest.append(order[0])
        order = order[1:][overlaps(every[order[:1]], every[order[1:]])[0] <= SAME_SUBJECT]
    return every[surest], strengths[surest]
