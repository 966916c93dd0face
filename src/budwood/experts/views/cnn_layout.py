"""What lies where, by two of the companion's maps."""

from torch import Tensor

from budwood.experts.views.grids import layout_of
from budwood.experts.views.view import Frozen, View


def read(frozen: Frozen) -> Tensor:
    return layout_of([frozen.maps[0], frozen.maps[2]])


VIEW = View("cnn_layout", read, needs_companion=True, shows_scene=True)
