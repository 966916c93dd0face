"""From a name to a frozen backbone."""

import torch
from timm import models

from budwood.backbones import vit
from budwood.backbones.base import Backbone
from budwood.backbones.checkpoint import read_checkpoint
from budwood.backbones.generic import Generic
from budwood.backbones.resnet import ResNet
from budwood.backbones.swin import Swin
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
        return _family_of(checkpoint.network)(checkpoint, image_size).freeze(device)


def _family_of(network: torch.nn.Module) -> type[vit.ViT | Swin | ResNet | Generic]:
    if type(network) is models.VisionTransformer and vit.is_standard(network):
        return vit.ViT
    if type(network) is models.SwinTransformer:
        return Swin
    return ResNet if type(network) is models.ResNet else Generic
