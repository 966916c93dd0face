"""The print, shape and colour of what lies in the middle, where people put what they photograph.

The other views weigh a shelf or a slide as much as the thing on it, and so learn the scene.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts.views import colour
from budwood.experts.views.grids import random_signs, signed_root, unit
from budwood.experts.views.view import Frozen, View

REACH = 0.2  # of the side: the deviation of a Gaussian window
DIRECTIONS = 384


def read(frozen: Frozen) -> Tensor:
    early, last = frozen.maps[0], frozen.maps[-1]
    shape = signed_root(unit(last @ _window(last)))
    levels = colour.balanced(frozen).flatten(2)
    colours = colour.histogram(levels, _window(levels))
    # The factor gives the three parts about the same spread between images. Beside MPS, the
    # companion's maps lie on the CPU.
    return torch.cat([2 * unit(_patterns(early)), shape, unit(colours).to(shape.device)], dim=1)


def _patterns(x: Tensor) -> Tensor:
    """How often each of many random mixtures of the channels stands out, up and down.

    It is a histogram of local patterns that needs no codebook, which a lesson would have to fit.
    """
    channels = x.shape[1]
    directions = random_signs(channels * DIRECTIONS, x.device).view(channels, -1) / channels**0.5
    mixtures = F.layer_norm(x.mT, [channels]) @ directions
    window = _window(x)
    excesses = (window @ (side - 1).relu() for side in (mixtures, -mixtures))
    return (torch.cat([*excesses], dim=1) + 1e-4).sqrt()


def _window(x: Tensor) -> Tensor:
    """A weight for each position of square maps shaped (images, channels, positions)."""
    side = math.isqrt(x.shape[2])
    offsets = (torch.arange(side, device=x.device) + 0.5) / side - 0.5
    along = (-(offsets / REACH).square() / 2).softmax(dim=0)
    return (along[:, None] * along).flatten()


VIEW = View("centre", read, needs_companion=True)
