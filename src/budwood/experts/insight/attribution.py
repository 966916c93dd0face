"""Where in an image the evidence for a class lies."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.backbones.companion import companion_of
from budwood.backbones.pretrained import Pretrained
from budwood.experts.expert import Expert
from budwood.experts.views import FINAL, Features, frozen_features, needs_companion

READ_BLOCKS = 3  # The backbone's last ones, through which the gradient is taken.


class _Tap(nn.Module):
    """Starts the gradient's graph where it stands, and remembers what passed."""

    def forward(self, x: Tensor) -> Tensor:
        self.passed = x.detach().requires_grad_()
        return self.passed


def evidence(expert: Expert, pixels: Tensor, features: Features, place: int) -> Tensor:
    """For one image, a map of its size: what each place adds to the class's lead over the others.

    That is the lead's gradient times how the place differs from the image's average one, in the
    backbone and the companion. Whole-image colour has no place, and is left out.
    """
    backbone, tap, maps = expert.backbone, _Tap(), []
    assert isinstance(backbone, Pretrained)
    adapter, view = expert.network.attached
    block = f"later_blocks.{max(0, len(backbone.later_blocks) - READ_BLOCKS)}"
    tapped = view.view({block: nn.Sequential(tap, view.get_submodule(block))})
    if needs_companion(expert.views):
        maps = [stage.detach().requires_grad_() for stage in companion_of(backbone)(pixels)]
    with torch.enable_grad():
        hidden = backbone.shared(pixels)
        final = adapter.entry(tapped)(hidden if adapter.reach == "later" else pixels).cpu()
        frozen = frozen_features(backbone, pixels, hidden, expert.views, maps)
        logits = expert.logits({**features, **frozen, FINAL: final})[0]
        lead = logits[place] - logits.mean()
        slope, *slopes = torch.autograd.grad(lead, [tap.passed, *maps])

    grids = [(backbone.positions(tap.passed), backbone.positions(slope))]
    grids += [(x.flatten(2).mT, s.flatten(2).mT) for x, s in zip(maps, slopes, strict=True)]
    shares = (((x - x.mean(dim=1, keepdim=True)) * s).sum(dim=2)[0].detach() for x, s in grids)
    # A coarser grid's cell holds more of the image, so shares are compared by area.
    return sum(spread(each.cpu() * len(each), pixels.shape[-1]) for each in shares)  # type: ignore[return-value]


def spread(cells: Tensor, size: int, blur: float = 0.04) -> Tensor:
    """A square grid, row by row, smoothed to size × size. `blur` is a share of the side."""
    side = math.isqrt(len(cells))
    centres, pixels = ((torch.arange(count) + 0.5) / count for count in (side, size))
    deviation = max(blur, 0.5 / side)
    weights = F.softmax(-((pixels[:, None] - centres) / deviation).square() / 2, dim=1)
    return weights @ cells.float().view(side, side) @ weights.T
