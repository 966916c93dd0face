"""What a boxed view adds to the finder's three ridge regressions, and their solution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from budwood.subjects.finder import BUMP, sides_of, within
from budwood.subjects.geometry import overlaps
from budwood.subjects.view import INTERCEPT, View, closeness

RIDGES = {"heat": 0.3, "box": 3.0, "mend": 0.4}
WARM = 0.1  # The least heat at which a patch is taught its box.
PRACTICE = 300  # boxes in a view that are put wrong on purpose, though from 8 to 40 for each


@dataclass(frozen=True)
class Sums:
    """By regression: XᵀX, and XᵀY. The targets of `heat` have a column for each class.

    The rows of the other two end in a column for each class, which gives it its own intercept.
    """

    grams: dict[str, Tensor]
    crosses: dict[str, Tensor]

    @classmethod
    def of(cls, view: View, boxes: Tensor, targets: Tensor, classes: int, seed: int) -> Self:
        """`boxes` are in shares of the view's sides, and `targets` are their columns."""
        boxes, patches = within(boxes * view.side, view.side), view.patches
        centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, sides_of(boxes)
        bumps = closeness(view.centres, centres, (sides / BUMP).clamp(min=0.5))
        bumps = (bumps - bumps.amax(1, keepdim=True)).exp()
        heat = torch.zeros(classes, len(patches))
        heat.scatter_reduce_(0, targets[:, None].expand_as(bumps), bumps, "amax")

        # Each box weighs the same, however many patches it has.
        owners, warm = ((bumps > WARM) & (bumps == heat.amax(0))).nonzero().T
        weights = (bumps / (bumps * (bumps > WARM)).sum(1, keepdim=True))[owners, warm, None].sqrt()
        ways = (centres[owners] - view.centres[warm]) / sides[owners]
        shapes = torch.cat([ways, sides[owners].log()], 1)
        kinds = INTERCEPT * torch.eye(classes)[targets]
        problems = {
            "heat": (patches, heat.T),
            "box": (torch.cat([patches[warm], kinds[owners]], 1) * weights, shapes * weights),
            "mend": _practice(view, boxes, kinds, torch.Generator().manual_seed(seed)),
        }
        grams = {name: x.T @ x for name, (x, _) in problems.items()}
        return cls(grams, {name: x.T @ y for name, (x, y) in problems.items()})

    def plus(self, other: Self, times: float = 1) -> Self:
        pairs = (self.grams, other.grams), (self.crosses, other.crosses)
        return type(self)(*({n: a[n].add(b[n], alpha=times) for n in a} for a, b in pairs))

    def renumbered(self, old: Sequence[str | None], new: Sequence[str | None]) -> Self:
        """For other columns of classes. Those of one name are added up, and None is left empty."""
        moves = torch.zeros(len(old), len(new))
        for at, name in enumerate(old):
            if name is not None and name in new:
                moves[at, new.index(name)] = 1

        def moved(x: Tensor) -> Tensor:
            return torch.cat([x[:, : -len(old)], x[:, -len(old) :] @ moves], 1)

        grams = {n: x if n == "heat" else moved(moved(x).T) for n, x in self.grams.items()}
        crosses = {n: moved(x) if n == "heat" else moved(x.T).T for n, x in self.crosses.items()}
        return type(self)(grams, crosses)

    def solve(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each class's three maps."""
        heat, *others = (
            torch.linalg.solve(
                self.grams[name].double() + ridge * torch.eye(len(self.grams[name])),
                self.crosses[name].double(),
            ).float()
            for name, ridge in RIDGES.items()
        )
        classes = heat.shape[1]
        box, mend = (weights[:-classes].repeat(classes, 1, 1) for weights in others)
        for own, weights in zip((box, mend), others, strict=True):
            own[:, -1] += weights[-classes:]
        return list(zip(heat.T, box, mend, strict=True))


def _practice(
    view: View, boxes: Tensor, kinds: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Wrong boxes are made up, and not found, so that they depend on no earlier lesson."""
    if not len(boxes):
        return torch.cat([view.around(torch.tensor([[0.0, 0, 1, 1]]))[:0], kinds], 1), torch.zeros(
            0, 5
        )
    copies = max(1, min(40, max(PRACTICE // len(boxes), min(8, 4 * PRACTICE // len(boxes)))))
    true = boxes.repeat(copies, 1)
    noise = torch.randn(len(true), 5, generator=generator)
    noise *= torch.rand(len(true), 1, generator=generator) + 0.3
    centres = (true[:, :2] + true[:, 2:]) / 2 + 0.2 * noise[:, :2] * sides_of(true)
    sides = sides_of(true) * (0.3 * (noise[:, 2:4] + noise[:, 4:])).exp()
    wrong = within(torch.cat([centres - sides / 2, centres + sides / 2], 1), view.side)
    fits, nearest = torch.from_numpy(overlaps(wrong.numpy(), boxes.numpy())).max(1)
    moves = ((boxes[nearest] - wrong) / sides_of(wrong).repeat(1, 2)).clamp(-0.7, 0.7)
    rows = torch.cat([view.around(wrong), kinds[nearest]], 1)
    return rows / copies**0.5, torch.cat([moves, fits[:, None]], 1) / copies**0.5
