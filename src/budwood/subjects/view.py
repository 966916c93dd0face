"""One square of pixels through the frozen backbone: a row for each patch, or for any box.

Beside what a patch is, a row says how alike its surroundings are to it. That shows where a
subject ends, whatever its kind. Boxes here are in patches.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.backbones.pretrained import Pretrained

# Stored finders depend on every number in this file.
PATCH = 14  # pixels; any backbone's grid is brought to this one
DEPTHS = (0.5, 0.75, 1)  # of the backbone's blocks
WIDEST = 384
NEIGHBOURS = (-6, -4, -2, -1, 0, 1, 2, 4, 6)
SAMPLES, CONTEXT = 12, 1.8  # a box is sampled on a grid, which reaches past its edges
INTERCEPT = 3.0  # large, so that a ridge hardly shrinks it


@dataclass(frozen=True)
class View:
    pixels: Tensor  # (size, size, 3)
    grids: Tensor  # (depths, patches, width), each row of about unit length

    @classmethod
    def of(cls, backbone: Pretrained, pixels: Tensor) -> Self:
        hidden, first = backbone.shared(pixels.permute(2, 0, 1)[None]), len(backbone.shared_blocks)
        outputs = [hidden, *(hidden := block(hidden) for block in backbone.later_blocks)]
        total, side, grids = first + len(outputs) - 1, pixels.shape[0] // PATCH, []
        width = min(WIDEST, backbone.positions(outputs[-1]).shape[2])
        for depth in DEPTHS:
            rows = (
                backbone.positions(outputs[max(0, round(depth * total) - first)])[0].float().cpu()
            )
            rows = F.layer_norm(rows, rows.shape[1:]) / math.sqrt(rows.shape[1])
            rows = rows if rows.shape[1] == width else _projected(rows, width, keep_length=True)
            if (own := math.isqrt(rows.shape[0])) != side:
                grid = F.interpolate(rows.T.reshape(1, -1, own, own), side, mode="bilinear")
                rows = grid[0].flatten(1).T
            grids.append(rows)
        return cls(pixels, torch.stack(grids))

    @property
    def side(self) -> int:
        return self.pixels.shape[0] // PATCH

    @property
    def centres(self) -> Tensor:
        return torch.from_numpy(_grid(self.side) + 0.5).float()

    @cached_property
    def patches(self) -> Tensor:
        places, inside = map(torch.from_numpy, _neighbours(self.side))
        directions = self._directions
        likeness = [(x @ x.T).gather(1, places) * inside for x in (directions[0], directions[2])]
        rows = [*(grid / math.sqrt(2) for grid in self.grids), *(0.15 * x for x in likeness)]
        return _expanded(torch.cat(rows, 1), 512)

    def around(self, boxes: Tensor) -> Tensor:
        centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        core, ring = (self._weights(centres, sides / share) for share in (5, 2))
        directions, count = self._directions, boxes.shape[0]
        likeness = core @ directions @ directions.transpose(1, 2)
        likeness = likeness.transpose(0, 1).reshape(count, -1, self.side, self.side)

        steps = torch.from_numpy((_grid(SAMPLES) + 0.5) / SAMPLES - 0.5).float()
        points = (centres[:, None] + steps * CONTEXT * sides[:, None]) * 2 / self.side - 1
        likeness = _sampled(likeness, points[:, None])[:, :, 0]
        image = F.avg_pool2d(self.pixels.permute(2, 0, 1)[None].float() / 255, 3, 2, 1)
        colours = _sampled(image, points[None])[0].transpose(0, 1)
        is_middle = (steps.abs().amax(1) < 1 / 6).float()
        middle = (colours * is_middle).sum(2, keepdim=True) / is_middle.sum()
        unlikeness = (colours - middle).square().sum(1, keepdim=True).sqrt()
        maps = torch.cat([_standard(likeness), _standard(unlikeness) / 2], 1)
        maps = torch.where(points.abs().amax(2)[:, None] > 1, -1.0, maps)

        content = torch.cat([self.grids[0], self.grids[2]], 1) / math.sqrt(2)
        inner, outer = 1.2 * _projected(core @ content, 256), (ring - core) @ content
        rows = [maps.flatten(1) / 24, 0.2 * sides.log(), inner, 2 * _projected(outer, 128)]
        return _expanded(torch.cat(rows, 1), 640)

    @cached_property
    def _directions(self) -> Tensor:
        """Without what the whole picture has in common."""
        return F.normalize(self.grids - self.grids.mean(1, keepdim=True), dim=2)

    def _weights(self, centres: Tensor, spreads: Tensor) -> Tensor:
        return closeness(self.centres, centres, spreads.clamp(min=0.35)).softmax(1)


def closeness(points: Tensor, centres: Tensor, spreads: Tensor) -> Tensor:
    """The log of a Gaussian bump for each centre, at each point."""
    return -((points - centres[:, None]) / spreads[:, None]).square().sum(2) / 2


def _expanded(rows: Tensor, more: int) -> Tensor:
    """With random ReLUs, by which a linear fit can bend."""
    intercept = torch.full_like(rows[:, :1], INTERCEPT)
    return torch.cat([rows, _projected(rows, more).relu(), intercept], 1)


def _projected(rows: Tensor, width: int, *, keep_length: bool = False) -> Tensor:
    scale = math.sqrt(width if keep_length else rows.shape[1])
    return rows @ torch.from_numpy(_random(int(rows.shape[1]), width)) / scale


def _sampled(maps: Tensor, points: Tensor) -> Tensor:
    return F.grid_sample(maps, points, padding_mode="border", align_corners=False)


def _standard(maps: Tensor) -> Tensor:
    maps = maps - maps.mean(2, keepdim=True)
    return maps / (maps.square().mean(2, keepdim=True) + 1e-3).sqrt()


@cache
def _random(rows: int, columns: int) -> np.ndarray:
    """NumPy promises that this generator never changes."""
    return np.random.RandomState(rows + columns).standard_normal((rows, columns)).astype("float32")


def _grid(side: int) -> np.ndarray:
    """Each cell's column and row."""
    return np.indices((side, side))[::-1].reshape(2, -1).T.copy()


@cache
def _neighbours(side: int) -> tuple[np.ndarray, np.ndarray]:
    cells = _grid(side)[:, None] + np.array(NEIGHBOURS)[_grid(len(NEIGHBOURS))]
    inside = ((cells >= 0) & (cells < side)).all(2)
    return cells.clip(0, side - 1) @ np.array([1, side]), inside.astype("float32")
