"""Reading a checkpoint of either format into a timm network."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.data import resolve_model_data_config
from torch import Tensor, nn

from budwood.backbones import files, transformers_format
from budwood.errors import BackboneError

# Classifiers, pretraining aids and tables that follow from the image size.
_UNUSED = re.compile(
    r"^(head|fc|classifier)\.|pooler\.|(mask_token|relative_position_index|attn_mask|_tracked)$"
)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    format: Literal["timm", "transformers"]
    network: Any  # a timm model at its native size; timm leaves its attributes untyped
    mean: list[float]
    std: list[float]
    fingerprint: str


def read_checkpoint(name: str, supported: Collection[type]) -> Checkpoint:
    name = files.full_name(name)
    try:
        config = _read_json(files.require(name, files.CONFIG))
        from_timm = "architecture" in config
        # On the meta device no weight is allocated or drawn, only to be overwritten.
        with torch.device("meta"):
            network = _build_timm(config) if from_timm else transformers_format.build(config)
        if network is None or type(network) not in supported:
            kind = config.get("architecture") or config.get("model_type")
            raise BackboneError(
                f"{name} is a {kind!r} network, not a DINOv2, ViT, Swin or ResNet."
            )
        stored = load_file(files.require(name, files.WEIGHTS))
        tensors = {key: tensor for key, tensor in stored.items() if not _UNUSED.search(key)}
        if from_timm:
            settings = resolve_model_data_config(network)
            mean, std = settings["mean"], settings["std"]
        else:
            tensors = transformers_format.to_timm(tensors, config)
            preprocessor = files.find(name, files.PREPROCESSOR)
            mean, std = transformers_format.normalisation(
                config, _read_json(preprocessor) if preprocessor else {}
            )
        _fill(network, tensors)
        return Checkpoint(
            name=name,
            format="timm" if from_timm else "transformers",
            network=network,
            mean=list(mean),
            std=list(std),
            fingerprint=_fingerprint(network, [*mean, *std]),
        )
    except (OSError, SafetensorError, LookupError, TypeError, ValueError, AssertionError) as error:
        raise BackboneError(f"The backbone {name} cannot be used: {error}") from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path.name} is not a JSON object ({error})") from error


def _build_timm(config: dict[str, Any]) -> nn.Module | None:
    if not timm.is_model(config["architecture"]):
        return None
    settings = config.get("pretrained_cfg", config)
    return timm.create_model(
        config["architecture"],
        pretrained_cfg_overlay={
            key: settings[key] for key in ("input_size", "mean", "std") if key in settings
        },
        **config.get("model_args", {}) | {"num_classes": 0},
    )


def _fill(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    needed = {k: t.shape for k, t in network.state_dict().items() if not _UNUSED.search(k)}
    found = {key: tensor.shape for key, tensor in tensors.items()}
    if misfits := sorted({key for key, _ in needed.items() ^ found.items()}):
        raise ValueError(
            f"{len(misfits)} tensors in {files.WEIGHTS} are missing, extra or not of the shape "
            f"that {files.CONFIG} implies, such as {misfits[0]}"
        )
    # Copied, because the file is only mapped into memory and might change under us.
    copies = {key: tensor.to(torch.float32, copy=True) for key, tensor in tensors.items()}
    network.load_state_dict(copies, strict=False, assign=True)
    for key, buffer in network.named_buffers():
        if buffer.is_meta and not _UNUSED.search(key):
            raise ValueError(f"its layer {key} is of an unsupported kind")


def _fingerprint(network: nn.Module, normalisation: list[float]) -> str:
    digest = hashlib.sha256(torch.tensor(normalisation).numpy().tobytes())
    for key, tensor in sorted(network.state_dict().items()):
        if not _UNUSED.search(key):
            digest.update(tensor.numpy().data)
    return digest.hexdigest()
