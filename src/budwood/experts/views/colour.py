"""A soft histogram of the centre, white-balanced so that it does not follow the camera."""

import torch
from torch import Tensor

from budwood.experts.views.grids import on_grid
from budwood.experts.views.view import Frozen, View

BINS, CELLS, BORDER = 8, 56, 10


def read(frozen: Frozen) -> Tensor:
    centre = slice(BORDER, -BORDER)
    levels = balanced(frozen)[:, :, centre, centre].flatten(2)
    return histogram(levels, torch.full_like(levels[0, 0], 1 / levels.shape[2]))


def balanced(frozen: Frozen) -> Tensor:
    """The image on a grid, from 0 to 1, under Finlayson's shades of grey."""
    x = on_grid(frozen.pixels.to(frozen.hidden.device).float() / 255, CELLS) + 0.01
    white = x.pow(6).mean(dim=(2, 3), keepdim=True).pow(1 / 6) / 0.7
    return (x / white).clamp(max=1)


def histogram(levels: Tensor, weights: Tensor) -> Tensor:
    """Of levels shaped (images, 3, positions), with a weight for each position."""
    bins = torch.arange(BINS, dtype=levels.dtype, device=levels.device)
    nearness = 1 - ((BINS - 1) * levels[..., None] - bins).abs()
    red, green, blue = nearness.clamp(min=0).unbind(dim=1)
    shares = (red[..., None] * green[:, :, None]).flatten(2).mT @ (blue * weights[:, None])
    return (shares.flatten(1) + 1e-5).pow(0.3)


VIEW = View("colour", read)
