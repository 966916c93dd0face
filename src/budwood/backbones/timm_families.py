"""Which kind of backbone runs each of timm's networks."""

from timm import models
from timm.models import vision_transformer as timm_vit
from torch import nn

from budwood.backbones.generic import Generic
from budwood.backbones.resnet import ResNet
from budwood.backbones.swin import Swin
from budwood.backbones.vit import ViT


def family_of(network: nn.Module) -> type[ViT | Swin | ResNet | Generic]:
    if type(network) is models.VisionTransformer and _is_standard(network):
        return ViT
    if type(network) is models.SwinTransformer:
        return Swin
    return ResNet if type(network) is models.ResNet else Generic


def _is_standard(network: timm_vit.VisionTransformer) -> bool:
    """Whether it has plain blocks, learned positions and features from a class token."""
    plain_attention = {"qkv", "proj"}
    return (
        network.global_pool == "token"
        and network.pos_embed is not None
        and isinstance(network.fc_norm, nn.Identity)
        and {key.split(".")[0] for key in network.patch_embed.state_dict()} == {"proj"}
        and all(
            type(block) is timm_vit.Block
            and {key.split(".")[0] for key in block.attn.state_dict()} == plain_attention
            for block in network.blocks
        )
    )
