"""Feature maps on a coarse grid, which several views are made of."""

import hashlib
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

LAYOUT_WIDTH, LAYOUT_CELLS = 1536, 7


def layout_of(maps: Sequence[Tensor]) -> Tensor:
    """Square maps, shaped (images, channels, positions), on a coarse grid and less their mean."""
    squares = [x.unflatten(2, (math.isqrt(x.shape[2]), -1)) for x in maps]
    grids = [on_grid(x, min(LAYOUT_CELLS, x.shape[2])) for x in squares]
    centred = [unit((x - x.mean(dim=(2, 3), keepdim=True)).flatten(1)) for x in grids]
    whole = torch.cat(centred, dim=1)
    return _count_sketch(whole, min(LAYOUT_WIDTH, whole.shape[1]))


def on_grid(x: Tensor, cells: int) -> Tensor:
    """Adaptive average pooling, as two products, which ONNX and MPS take at any size."""
    means = torch.tensor(_cell_means(x.shape[-1], cells), device=x.device)
    return means @ x @ means.T


@cache
def _cell_means(side: int, cells: int) -> np.ndarray:
    cell, position = np.ogrid[:cells, :side]
    inside = (position >= cell * side // cells) & (position * cells < (cell + 1) * side)
    return (inside / inside.sum(axis=1, keepdims=True)).astype(np.float32)


def _count_sketch(x: Tensor, width: int) -> Tensor:
    """A random projection that needs no matrix: flip signs at random, and add up the pieces."""
    signed = x * random_signs(x.shape[1], x.device)
    return F.pad(signed, (0, -x.shape[1] % width)).unflatten(1, (-1, width)).sum(dim=1)


def random_signs(count: int, device: torch.device) -> Tensor:
    """From a hash, since a random number generator may change between releases."""
    bits = np.frombuffer(hashlib.shake_256(b"budwood").digest(count), np.uint8) & 1
    return torch.tensor(2 * bits.astype(np.float32) - 1, device=device)


def signed_root(x: Tensor) -> Tensor:
    return x / (x.abs() + 1e-3).sqrt()


def unit(x: Tensor) -> Tensor:
    """Rows with a mean square of 1. The floor keeps a flat image's rounding errors small."""
    return x / (x.square().mean(dim=1, keepdim=True) + 1e-6).sqrt()
