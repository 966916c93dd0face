"""Copies that were turned, mirrored or cropped. Features suggest an original, and pixels decide."""

from collections.abc import Iterator

import torch
from torch import Tensor

from budwood.experts import policy
from budwood.experts.insight.similarity import squared_distances
from budwood.experts.views.grids import on_grid

SIDE, CELLS = 40, 8  # of a thumbnail, and of the grid on which two are compared
STEP, MOST_CUT = 2, 14  # of a thumbnail's pixels: a crop may lose about a third of each side


def thumbnail(pixels: Tensor) -> Tensor:
    return on_grid(pixels.float(), SIDE).round().byte()


def originals(
    pictures: Tensor, points: Tensor, among: Tensor, their_points: Tensor
) -> Iterator[tuple[int, int, float]]:
    """Each of the thumbnails that has an original `among` the others: both places, and how sure."""
    upright = torch.cat([on_grid(few.float(), CELLS).flatten(1) for few in among.split(1024)])
    for place, (picture, point) in enumerate(zip(pictures, points, strict=True)):
        distances = squared_distances(point[None], their_points)[0]
        alike = distances.argsort()[: policy.ORIGINALS_TRIED].tolist()
        turns, crops = _turns(picture), _crops(picture)
        candidates = list({*alike, int(torch.cdist(turns, upright).amin(dim=0).argmin())})
        misfits = [
            min(_misfit(turns, _crops(other)), _misfit(_turns(other), crops))
            for other in among[candidates]
        ]
        best, usual = min(misfits), sorted(misfits)[len(misfits) // 2]
        variance = float(turns[0].view(3, -1).var(dim=1).mean())
        if best < (most := min(policy.MISFIT * variance, policy.MISFIT_OF_RIVALS * usual)):
            yield place, candidates[misfits.index(best)], 1 - best / most


def _misfit(turns: Tensor, crops: Tensor) -> float:
    return float(squared_distances(turns, crops).min()) / turns.shape[1]


def _turns(picture: Tensor) -> Tensor:
    cells = on_grid(picture.float(), CELLS)
    turned = torch.stack([cells.rot90(turn, (1, 2)) for turn in range(4)])
    return torch.cat([turned, turned.flip(3)]).flatten(1)


def _crops(picture: Tensor) -> Tensor:
    return (
        torch.einsum("ayi,cij,bxj->abcyx", SPANS, picture.float(), SPANS).flatten(0, 1).flatten(1)
    )


def _span(start: int, end: int) -> Tensor:
    """Each pixel's weight in each cell of this stretch of a side."""
    edges, pixels = torch.linspace(start, end, CELLS + 1)[:, None], torch.arange(SIDE)
    overlaps = (edges[1:].minimum(pixels + 1) - edges[:-1].maximum(pixels)).clamp(min=0)
    return overlaps / overlaps.sum(dim=1, keepdim=True)


_CUTS = range(0, MOST_CUT + 1, STEP)
SPANS = torch.stack([_span(a, SIDE - b) for a in _CUTS for b in _CUTS if a + b <= MOST_CUT])
