"""Which images an expert was taught, in a form that still knows one after it is saved again.

Networks are too sensitive to compression to tell a copy by, so a mark is made of pixels alone.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

CELLS, MARK_WIDTH = 8, 32
LUMA = torch.tensor([0.299, 0.587, 0.114])  # JPEG keeps it better than it does colour.
# From a hash, since a random number generator may change between releases.
SIGNS = torch.tensor([byte % 2 * 2 - 1 for byte in hashlib.shake_256(b"mark").digest(CELLS**2)])


def mark_of(pixels: Tensor) -> Tensor:
    """A count sketch of the brightness of (3, size, size) pixels, on a coarse grid."""
    cells = LUMA @ F.adaptive_avg_pool2d(pixels.float() - 128, CELLS).flatten(1)
    return (SIGNS * cells).view(-1, MARK_WIDTH).sum(dim=0).half()


class Marks(NamedTuple):
    digests: list[bytes]
    marks: Tensor  # of the first of them. Formats 1 and 2 made none.

    @classmethod
    def following(
        cls,
        earlier: Self | None,
        taught: Collection[bytes],
        read: Callable[[Collection[bytes]], Iterable[tuple[bytes, Tensor]]],
        at_hand: Collection[bytes],
    ) -> Self:
        """Of just the `taught` images. Those `at_hand` that have no mark yet are read."""
        marks = dict(zip(*earlier, strict=False)) if earlier else {}
        marks = {digest: mark for digest, mark in marks.items() if digest in taught}
        if new := {digest for digest in at_hand if digest in taught and digest not in marks}:
            marks |= {digest: mark_of(pixels) for digest, pixels in read(new)}
        marked = sorted(marks)
        rows = [marks[digest] for digest in marked]
        stacked = torch.stack(rows) if rows else torch.empty(0, MARK_WIDTH).half()
        return cls([*marked, *sorted(set(taught) - marks.keys())], stacked)

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Those of their images that have marks."""
        marks = {digest: mark for part in parts for digest, mark in zip(*part, strict=False)}
        return cls(list(marks), torch.stack([*marks.values(), torch.empty(MARK_WIDTH).half()])[:-1])
