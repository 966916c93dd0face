"""The features that published methods read, where budwood's own heads read more."""

from torch import Tensor

from budwood.backbones import Backbone
from budwood.backbones.vit import ViT
from budwood.errors import BackboneError


def published_width(backbone: Backbone) -> int:
    return len(backbone.norm.weight) if isinstance(backbone, ViT) else backbone.width


def published_features(backbone: Backbone, pixels: Tensor) -> Tensor:
    """A ViT's last class token, or all that another family gives. The pixels may be grey."""
    features, width = backbone(pixels.expand(-1, 3, -1, -1)), published_width(backbone)
    return features[:, -2 * width : -width] if isinstance(backbone, ViT) else features


def require_vit(backbone: Backbone, method: str) -> ViT:
    if not isinstance(backbone, ViT):
        raise BackboneError(f"{method} needs a ViT or DINOv2 backbone, not {backbone.name}.")
    return backbone
