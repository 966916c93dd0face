"""Which images an expert was taught, in a form that still knows one after it is saved again.

Networks are too sensitive to compression to tell a copy by, so a mark is made of pixels alone.
"""

import hashlib
from collections.abc import Callable, Collection, Container, Iterable
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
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
        known: Iterable[Self],
        taught: Collection[bytes],
        read: Callable[[Collection[bytes]], Iterable[tuple[bytes, Tensor]]],
        at_hand: Container[bytes],
    ) -> Self:
        """Of just the `taught` images. Those `at_hand` that have no known mark are read."""
        digests, marks = cls.joined(known)
        staying = [digest in taught for digest in digests]
        own = cls(list(compress(digests, staying)), marks[torch.tensor(staying, dtype=torch.bool)])
        if len(own.digests) == len(taught):
            return own
        if new := {digest for digest in set(taught).difference(own.digests) if digest in at_hand}:
            made = (cls([digest], mark_of(pixels)[None]) for digest, pixels in read(new))
            own = cls.joined([own, *made])
        return cls([*own.digests, *sorted(set(taught).difference(own.digests))], own.marks)

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Those of their images that have marks, once each, in the order of their hashes."""
        parts = list(parts)
        digests = [digest for part in parts for digest in part.digests[: len(part.marks)]]
        marks = torch.cat([torch.empty(0, MARK_WIDTH).half(), *(part.marks for part in parts)])
        _, order = np.unique(np.array(digests, dtype=bytes), return_index=True)
        return cls([digests[place] for place in order], marks[torch.from_numpy(order)])
