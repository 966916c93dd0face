"""A soft histogram of the centre, white-balanced so that it does not follow the camera."""

import torch
from torch import Tensor

from budwood.experts.views.grids import on_grid
from budwood.experts.views.view import Frozen, View

BINS, CELLS, BORDER = 8, 56, 10


def read(frozen: Frozen) -> Tensor:
    x = on_grid(frozen.pixels.to(frozen.hidden.device).float() / 255, CELLS) + 0.01
    white = x.pow(6).mean(dim=(2, 3), keepdim=True).pow(1 / 6) / 0.7  # Finlayson's shades of grey
    centre = slice(BORDER, -BORDER)
    levels = (x / white).clamp(max=1)[:, :, centre, centre].flatten(2) * (BINS - 1)
    bins = torch.arange(BINS, dtype=x.dtype, device=x.device)
    nearness = 1 - (levels[..., None] - bins).abs()
    red, green, blue = nearness.clamp(min=0).unbind(dim=1)
    counts = (red[..., None] * green[:, :, None]).flatten(2).transpose(1, 2) @ blue
    return (counts.flatten(1) / levels.shape[2] + 1e-5).pow(0.3)


VIEW = View("colour", read)
