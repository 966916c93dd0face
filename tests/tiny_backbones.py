"""Very small backbones with seeded random weights, for tests that need no pretraining."""

import json
import re
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file, save_file

FAMILIES = ("dinov2", "vit", "swin", "resnet")
GENERIC = ("efficientnet", "convnext", "siglip", "dinov3")  # which the one generic backbone takes

_TRANSFORMER = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 4, "num_heads": 2}
_NETWORKS = {
    "dinov2": ("vit_small_patch14_dinov2", _TRANSFORMER),
    "vit": ("vit_base_patch16_224", _TRANSFORMER),
    "swin": (
        "swin_tiny_patch4_window7_224",
        {"img_size": 32, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4},
    ),
    "resnet": ("resnet18", {"layers": [1, 1, 1, 1], "channels": [8, 16, 16, 32]}),
    "efficientnet": ("test_efficientnet", {}),
    "convnext": ("convnext_atto", {"depths": [1, 1, 1, 1], "dims": [8, 16, 16, 32]}),
    "siglip": ("vit_base_patch16_siglip_224", _TRANSFORMER),
    "dinov3": ("vit_small_patch16_dinov3_qkvb", _TRANSFORMER),
}


def save_tiny_backbone(family, folder):
    """Write a backbone made for 32 px into the folder, and return the folder."""
    return save_timm_backbone(*_NETWORKS[family], folder)


def save_tiny_companion(folder):
    """A narrow MobileNetV3 with one block in each stage."""
    save_timm_backbone("mobilenetv3_large_075", {}, folder)
    weights = Path(folder) / "model.safetensors"
    first = {k: x for k, x in load_file(weights).items() if not re.match(r"blocks\.\d\.[1-9]", k)}
    save_file({key: x.clone() for key, x in first.items()}, weights)
    return folder


def save_timm_backbone(architecture, arguments, folder):
    with torch.random.fork_rng(devices=[]):
        network = timm.create_model(architecture, num_classes=0, **arguments)
    randomise(network)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(network.state_dict(), folder / "model.safetensors")
    normalisation = {key: network.pretrained_cfg[key] for key in ("mean", "std")}
    config = {
        "architecture": architecture,
        "model_args": arguments,
        "pretrained_cfg": normalisation,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def randomise(network):
    """Make every tensor matter: the usual initial values switch whole branches off."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in sorted(network.state_dict().items()):
        if not tensor.is_floating_point():
            continue
        noise = torch.randn(tensor.shape, generator=generator)
        if tensor.dim() > 1:
            tensor.copy_(noise / tensor[0].numel() ** 0.5)
        elif name.endswith(("bias", "running_mean")):
            tensor.copy_(0.1 * noise)
        else:
            tensor.copy_(1 + 0.1 * noise)
