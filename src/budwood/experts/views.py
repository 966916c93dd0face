"""The views of an image that heads read. All but the final one are frozen, so never go stale."""

import hashlib
import math
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.backbones import Backbone
from budwood.backbones.companion import companion_of

Features = dict[str, Tensor]  # a float32 row for each image, by view

FINAL = "final"  # the backbone's output, under the expert's adapter
LAYOUT = "layout"  # what lies where, by the shared blocks
CNN, CNN_LAYOUT = "cnn", "cnn_layout"  # the companion's pooled maps, and what lies where by them
COLOUR = "colour"
ROUTING = "routing"  # The router reads it, and no head.

WITH_COMPANION = (FINAL, CNN, CNN_LAYOUT, COLOUR)
WITHOUT_COMPANION = (FINAL, LAYOUT, COLOUR)

LAYOUT_WIDTH, LAYOUT_CELLS = 1536, 7
COLOUR_BINS, COLOUR_CELLS, COLOUR_BORDER = 8, 56, 10


def frozen_features(
    backbone: Backbone, pixels: Tensor, hidden: Tensor, views: Collection[str]
) -> Features:
    """These views but the final one, on the CPU. `hidden` is the shared blocks' output."""
    features = {ROUTING: backbone.summary(hidden)}
    maps = companion_of(backbone)(pixels) if CNN in views else []
    with (
        torch.autocast("cpu", enabled=False),
        torch.autocast(hidden.device.type, enabled=False),
    ):  # whatever the network's precision
        if CNN in views:
            features |= companion_features(maps)
        if LAYOUT in views:
            tokens = backbone.positions(hidden).float()  # type: ignore[operator]
            features[LAYOUT] = _layout([F.layer_norm(tokens, tokens.shape[-1:]).transpose(1, 2)])
        if COLOUR in views:
            features[COLOUR] = _colour(pixels.to(hidden.device))
    return {view: rows.cpu() for view, rows in features.items()}


def networks_behind(backbone: Backbone, views: Collection[str]) -> nn.Module:
    return nn.ModuleList([backbone, *([companion_of(backbone)] if CNN in views else [])])


def companion_features(maps: Sequence[Tensor]) -> Features:
    stages = [stage.flatten(2).float() for stage in maps]
    return {CNN: _pooled(stages), CNN_LAYOUT: _layout([stages[0], stages[2]])}


def _pooled(stages: Sequence[Tensor]) -> Tensor:
    """Each channel's mean, maximum and deviation; in the wide last stage, only its mean."""
    *early, last = stages
    parts = [pool for x in early for pool in (x.mean(dim=2), x.amax(dim=2), x.std(dim=2))]
    means = _unit(last.mean(dim=2))
    roots = means / (means.abs() + 1e-3).sqrt()
    return _unit(torch.cat([*map(_unit, parts), roots], dim=1))


def _layout(maps: Sequence[Tensor]) -> Tensor:
    """Square maps, shaped (images, channels, positions), on a coarse grid and less their mean."""
    squares = [x.unflatten(2, (math.isqrt(x.shape[2]), -1)) for x in maps]
    grids = [_on_grid(x, min(LAYOUT_CELLS, x.shape[2])) for x in squares]
    centred = [_unit((x - x.mean(dim=(2, 3), keepdim=True)).flatten(1)) for x in grids]
    whole = torch.cat(centred, dim=1)
    return _count_sketch(whole, min(LAYOUT_WIDTH, whole.shape[1]))


def _colour(pixels: Tensor) -> Tensor:
    """A soft histogram of the centre, white-balanced so that it does not follow the camera."""
    x = _on_grid(pixels.float() / 255, COLOUR_CELLS) + 0.01
    white = x.pow(6).mean(dim=(2, 3), keepdim=True).pow(1 / 6) / 0.7  # Finlayson's shades of grey
    centre = slice(COLOUR_BORDER, -COLOUR_BORDER)
    levels = (x / white).clamp(max=1)[:, :, centre, centre].flatten(2) * (COLOUR_BINS - 1)
    bins = torch.arange(COLOUR_BINS, dtype=x.dtype, device=x.device)
    nearness = 1 - (levels[..., None] - bins).abs()
    red, green, blue = nearness.clamp(min=0).unbind(dim=1)
    counts = (red[..., None] * green[:, :, None]).flatten(2).transpose(1, 2) @ blue
    return (counts.flatten(1) / levels.shape[2] + 1e-5).pow(0.3)


def _on_grid(x: Tensor, cells: int) -> Tensor:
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
    # From a hash, since a random number generator may change between releases.
    bits = np.frombuffer(hashlib.shake_256(b"budwood").digest(x.shape[1]), np.uint8) & 1
    signed = x * torch.tensor(2 * bits.astype(np.float32) - 1, device=x.device)
    return F.pad(signed, (0, -x.shape[1] % width)).unflatten(1, (-1, width)).sum(dim=1)


def _unit(x: Tensor) -> Tensor:
    """Rows with a mean square of 1. The floor keeps a flat image's rounding errors small."""
    return x / (x.square().mean(dim=1, keepdim=True) + 1e-6).sqrt()
