"""Checkpoints in transformers' format, translated to timm's networks and key names."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from budwood.backbones.vit_layout import VisionTransformer

Config = dict[str, Any]
Renames = list[tuple[str, str | Callable[[re.Match[str]], str]]]


def _vit(config: Config) -> nn.Module:
    width = config["hidden_size"]
    gated = config.get("use_swiglu_ffn", False)
    if config["model_type"] == "dinov2":
        hidden = int(width * config["mlp_ratio"])
        hidden = 2 * ((int(hidden * 2 / 3) + 7) // 8 * 8) if gated else hidden
    else:
        hidden = config["intermediate_size"]
    return VisionTransformer(
        image_size=config["image_size"],
        patch_size=config["patch_size"],
        width=width,
        hidden=hidden,
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        qkv_bias=config.get("qkv_bias", True),
        scaled=config["model_type"] == "dinov2",
        gated=gated,
        eps=config["layer_norm_eps"],
    )


def _swin(config: Config) -> nn.Module:
    from timm.models import SwinTransformer

    return SwinTransformer(
        # Large enough that timm shrinks no window: the stored bias tables are all full-size.
        img_size=config["patch_size"] * config["window_size"] * 2 ** len(config["depths"]),
        patch_size=config["patch_size"],
        embed_dim=config["embed_dim"],
        depths=config["depths"],
        num_heads=config["num_heads"],
        window_size=config["window_size"],
        mlp_ratio=config["mlp_ratio"],
        qkv_bias=config["qkv_bias"],
        strict_img_size=False,
        num_classes=0,
        weight_init="skip",
    )


def _resnet(config: Config) -> nn.Module:
    from timm.models.resnet import BasicBlock, Bottleneck, ResNet

    block: Any = Bottleneck if config["layer_type"] == "bottleneck" else BasicBlock
    return ResNet(
        block,
        layers=config["depths"],
        channels=tuple(size // block.expansion for size in config["hidden_sizes"]),
        num_classes=0,
    )


# Applied in order. Alternatives cover the Hub's names and those of transformers 5.
_BLOCK: Renames = [
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^layernorm", "norm"),
    (r"attention\.((attention|self)\.query|q_proj)", "attn.q"),
    (r"attention\.((attention|self)\.key|k_proj)", "attn.k"),
    (r"attention\.((attention|self)\.value|v_proj)", "attn.v"),
    (r"attention\.(output\.dense|o_proj)", "attn.proj"),
    (r"intermediate\.dense|mlp\.weights_in", "mlp.fc1"),
    (r"output\.dense|mlp\.weights_out", "mlp.fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
]
_VIT: Renames = [
    *_BLOCK,
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^(encoder\.layer|layers)\.", "blocks."),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
]
_SWIN: Renames = [
    *_BLOCK,
    (r"^embeddings\.norm", "patch_embed.norm"),
    (r"^encoder\.", ""),
    (r"attention\.(self|relative_position_bias)\.", "attn."),
    # transformers merges patches at the end of a stage, timm at the start of the next.
    (r"(\d+)\.downsample", lambda match: f"{int(match[1]) + 1}.downsample"),
]
_RESNET: Renames = [
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (r"^encoder\.stages\.(\d+)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
]


class _Family(NamedTuple):
    build: Callable[[Config], nn.Module]
    renames: Renames
    # Settings that change the function but no tensor's shape, and the one value we follow.
    fixed: Config
    followed: tuple[str, ...]  # more such settings, of which we follow any value
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # ImageNet's
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


_VIT_SETTINGS = ("num_attention_heads", "layer_norm_eps")
_FAMILIES = {
    "dinov2": _Family(_vit, _VIT, {"hidden_act": "gelu"}, _VIT_SETTINGS),
    "vit": _Family(_vit, _VIT, {"hidden_act": "gelu"}, _VIT_SETTINGS, (0.5,) * 3, (0.5,) * 3),
    "swin": _Family(_swin, _SWIN, {"hidden_act": "gelu", "layer_norm_eps": 1e-5}, ()),
    "resnet": _Family(
        _resnet,
        _RESNET,
        {
            "hidden_act": "relu",
            "downsample_in_first_stage": False,
            "downsample_in_bottleneck": False,
        },
        (),
    ),
}


def build(config: Config) -> nn.Module:
    """The network that computes the same function from tensors under timm's names."""
    family = _FAMILIES.get(config.get("model_type", ""))
    if family is None:
        raise ValueError(
            f"it is a {config.get('model_type')!r} network in transformers' format, of which "
            "only DINOv2, ViT, Swin and ResNet are read. For others, use timm's copy"
        )
    for setting, value in family.fixed.items():
        if config.get(setting, value) != value:
            raise ValueError(f"its {setting} is {config[setting]!r}; only {value!r} is supported")
    try:
        return family.build(config)
    except KeyError as error:
        raise ValueError(f"its configuration lacks {error}") from error


def settings(config: Config) -> Config:
    """What decides the function, beside the tensors."""
    names = ("model_type", *_FAMILIES[config["model_type"]].followed)
    return {name: config[name] for name in names}


def to_timm(tensors: dict[str, Tensor], config: Config) -> dict[str, Tensor]:
    kind = config["model_type"]
    renamed = {}
    for key, tensor in tensors.items():
        key = key.removeprefix(f"{kind}.")
        for pattern, replacement in _FAMILIES[kind].renames:
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    for key in [key for key in renamed if ".attn.q." in key]:
        parts = [renamed.pop(key.replace(".q.", f".{part}.")) for part in "qkv"]
        renamed[key.replace(".q.", ".qkv.")] = torch.cat(parts)
    return renamed


def normalisation(config: Config, preprocessor: Config) -> tuple[list[float], list[float]]:
    """The mean and deviation of pixels in 0..1: the preprocessor's, or else the family's usual."""
    if not preprocessor.get("do_normalize", True):
        return [0.0] * 3, [1.0] * 3
    family = _FAMILIES[config["model_type"]]
    return preprocessor.get("image_mean", family.mean), preprocessor.get("image_std", family.std)
