"""The features that published methods read, where budwood's own heads read more."""

from copy import copy

from torch import Tensor

from budwood.backbones import Backbone
from budwood.backbones.vit import ViT
from budwood.errors import BackboneError


class ClassToken(ViT):
    """A ViT that gives only its last class token."""

    def later(self, hidden: Tensor) -> Tensor:
        return super().later(hidden)[:, class_token_columns(self)]


def class_token_columns(vit: ViT) -> slice:
    width = len(vit.norm.weight)
    return slice(-2 * width, -width)


def as_published(backbone: Backbone) -> Backbone:
    """A ViT's last class token, or all that another family gives. No weight is copied."""
    if not isinstance(backbone, ViT):
        return backbone
    twin = copy(backbone)
    twin.__class__, twin.width = ClassToken, len(backbone.norm.weight)
    return twin


def require_vit(backbone: Backbone, method: str) -> ViT:
    if not isinstance(backbone, ViT):
        raise BackboneError(f"{method} needs a ViT or DINOv2 backbone, not {backbone.name}.")
    return backbone
