"""From a name to a frozen backbone."""

import torch

from budwood.backbones.base import Backbone
from budwood.backbones.checkpoint import Checkpoint, read_checkpoint
from budwood.backbones.vit import ViT
from budwood.backbones.vit_layout import VisionTransformer
from budwood.config import LARGEST_IMAGE_SIZE
from budwood.errors import BackboneError

SMALLEST_IMAGE = 16


def load_backbone(
    name: str, image_size: int, device: torch.device, commit: str | None = None
) -> Backbone:
    """The backbone in a local folder or under a Hugging Face id, for square images of one size."""
    if not SMALLEST_IMAGE <= image_size <= LARGEST_IMAGE_SIZE:
        raise BackboneError(
            f"An image size of {image_size} px will not work: "
            f"choose one from {SMALLEST_IMAGE} to {LARGEST_IMAGE_SIZE}."
        )
    checkpoint = read_checkpoint(name, commit)
    with torch.no_grad():
        return _backbone_of(checkpoint, image_size).freeze(device)


def _backbone_of(checkpoint: Checkpoint, image_size: int) -> Backbone:
    if isinstance(checkpoint.network, VisionTransformer):
        return ViT(checkpoint, image_size)
    from budwood.backbones.timm_families import family_of

    return family_of(checkpoint.network)(checkpoint, image_size)
