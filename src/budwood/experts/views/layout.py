"""What lies where, by the backbone's shared blocks."""

import torch.nn.functional as F
from torch import Tensor

from budwood.experts.views.grids import layout_of
from budwood.experts.views.view import Frozen, View


def read(frozen: Frozen) -> Tensor:
    tokens = frozen.backbone.positions(frozen.hidden).float()  # type: ignore[operator]
    return layout_of([F.layer_norm(tokens, tokens.shape[-1:]).transpose(1, 2)])


VIEW = View("layout", read, shows_scene=True)
