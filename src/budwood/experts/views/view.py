"""All that the rest of the method needs to know of one way to read an image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from budwood.backbones import Backbone

Features = dict[str, Tensor]  # a float32 row for each image, by view


class Frozen(NamedTuple):
    """What the networks that no lesson changes made of a batch."""

    backbone: Backbone
    pixels: Tensor
    hidden: Tensor  # the shared blocks' output
    maps: Sequence[Tensor]  # the companion's stages, as (images, channels, positions)


@dataclass(frozen=True)
class View:
    name: str
    read: Callable[[Frozen], Tensor] | None = None  # None if it comes from an expert's own network
    needs_companion: bool = False
    # Above 0 if it shows what an image is of: what a distance in it counts for towards `unknown`.
    content: float = 0
    shows_scene: bool = False  # whether near-duplicates lie close together in it
