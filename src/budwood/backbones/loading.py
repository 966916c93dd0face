"""From a name to a frozen backbone."""

import torch
from timm import models

from budwood.backbones.base import Backbone
from budwood.backbones.checkpoint import read_checkpoint
from budwood.backbones.resnet import ResNet
from budwood.backbones.swin import Swin
from budwood.backbones.vit import ViT
from budwood.config import LARGEST_IMAGE_SIZE
from budwood.errors import BackboneError

FAMILIES: dict[type, type[ViT | Swin | ResNet]] = {
    models.VisionTransformer: ViT,
    models.SwinTransformer: Swin,
    models.ResNet: ResNet,
}
SMALLEST_IMAGE = 16


def load_backbone(name: str, image_size: int, device: torch.device) -> Backbone:
    """The backbone in a local folder or under a Hugging Face id, for square images of one size."""
    if not SMALLEST_IMAGE <= image_size <= LARGEST_IMAGE_SIZE:
        raise BackboneError(
            f"An image size of {image_size} px will not work: "
            f"choose one from {SMALLEST_IMAGE} to {LARGEST_IMAGE_SIZE}."
        )
    checkpoint = read_checkpoint(name, supported=FAMILIES)
    with torch.no_grad():
        return FAMILIES[type(checkpoint.network)](checkpoint, image_size).freeze(device)
