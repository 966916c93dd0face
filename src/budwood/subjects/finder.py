"""Finds subjects with three linear maps for each class: heat, a first box, and a better one."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.subjects.view import View, closeness

PEAKS = 128  # in one view
BUMP = 6  # A box's side, in deviations of the bump of heat at its centre.
STEP = 0.6  # of the advised move, as a first box is mostly better than those it practised on.
THINNEST = 0.2  # patches


class Finder(NamedTuple):
    """A row for each class. Nothing here branches on a value, so it traces to ONNX."""

    heat: Tensor  # (classes, patch row): high at a subject's centre, as in CenterNet
    box: Tensor  # (classes, patch row, 4): the way to that centre, and the log of the sides
    mend: Tensor  # (classes, box row, 5): how to move a box's edges, and how well it fits
    cuts: Tensor  # (classes,): the strength above which finds are as many as subjects

    def look(self, view: View) -> tuple[Tensor, Tensor]:
        """Boxes in shares of the view's sides, and each one's presence, which is ½ at the cut."""
        boxes, strengths, classes = self.candidates(view)
        return boxes, strengths.square() / (strengths.square() + self.cuts[classes].square())

    def candidates(self, view: View) -> tuple[Tensor, Tensor, Tensor]:
        patches = view.patches
        heats = (self.heat @ patches.T).clamp(min=0)
        hottest = heats.amax(0)
        nearby = F.max_pool2d(hottest.reshape(1, 1, view.side, view.side), 3, 1, 1).flatten()
        tops, peaks = torch.where(hottest >= nearby, hottest, 0).topk(min(PEAKS, view.side**2))
        classes = heats.argmax(0)[peaks]

        # The patches around a peak vote on its box, the hotter the louder.
        guesses, heat = (patches @ self.box)[classes], heats[classes]
        log_sides = guesses[..., 2:].clamp(-1.0, 3.5)
        centres = view.centres + guesses[..., :2] * log_sides.exp()
        reach = (log_sides[torch.arange(peaks.shape[0]), peaks].exp() / BUMP).clamp(min=0.8)
        votes = closeness(view.centres, view.centres[peaks], reach).exp() * (heat.square() + 1e-9)
        votes = votes / votes.sum(1, keepdim=True)
        centre, sides = (votes[:, None] @ centres)[:, 0], (votes[:, None] @ log_sides)[:, 0].exp()
        boxes = within(torch.cat([centre - sides / 2, centre + sides / 2], 1), view.side)

        advice = (view.around(boxes)[:, None] @ self.mend[classes])[:, 0]
        moves = (STEP * advice[:, :4]).clamp(-0.45, 0.45) * sides_of(boxes).repeat(1, 2)
        boxes = within(boxes + moves, view.side)
        strengths = (votes * heat).sum(1) * advice[:, 4].clamp(0.0, 1.0).square()
        return boxes / view.side, torch.where(tops > 0, strengths, 0), classes


def sides_of(boxes: Tensor) -> Tensor:
    return boxes[:, 2:] - boxes[:, :2]


def within(boxes: Tensor, side: int) -> Tensor:
    starts = boxes[:, :2].clamp(0.0, side - THINNEST)
    return torch.cat([starts, torch.maximum(boxes[:, 2:].clamp(max=side), starts + THINNEST)], 1)
