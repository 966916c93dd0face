"""The companion's pooled maps, which keep print and fine texture."""

import torch
from torch import Tensor

from budwood.experts.views.grids import signed_root, unit
from budwood.experts.views.view import Frozen, View


def read(frozen: Frozen) -> Tensor:
    """Each channel's mean, maximum and deviation; in the wide last stage, only its mean."""
    *early, last = frozen.maps
    parts = [pool for x in early for pool in (x.mean(dim=2), x.amax(dim=2), x.std(dim=2))]
    return unit(torch.cat([*map(unit, parts), signed_root(unit(last.mean(dim=2)))], dim=1))


VIEW = View("cnn", read, needs_companion=True, content=3, shows_scene=True)
