"""The companion's pooled maps, which keep print and fine texture."""

import torch
from torch import Tensor

from budwood.experts.views.grids import unit
from budwood.experts.views.view import Frozen, View


def read(frozen: Frozen) -> Tensor:
    """Each channel's mean, maximum and deviation; in the wide last stage, only its mean."""
    *early, last = frozen.maps
    parts = [pool for x in early for pool in (x.mean(dim=2), x.amax(dim=2), x.std(dim=2))]
    means = unit(last.mean(dim=2))
    roots = means / (means.abs() + 1e-3).sqrt()
    return unit(torch.cat([*map(unit, parts), roots], dim=1))


VIEW = View("cnn", read, needs_companion=True, content=3, shows_scene=True)
