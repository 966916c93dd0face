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

Format = Literal["timm", "transformers"]

# Classifiers, pretraining aids and tables that follow from the image size.
_UNUSED = re.compile(
    r"^(head|fc|classifier)\.|pooler\.|(mask_token|relative_position_index|attn_mask|_tracked)$"
)
# What a damaged file or a senseless configuration makes timm or torch raise.
_FAULTS = (
    ArithmeticError,
    AssertionError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    format: Format
    network: Any  # a timm model at its native size; timm leaves its attributes untyped
    mean: list[float]
    std: list[float]
    fingerprint: str


def read_checkpoint(name: str, supported: Collection[type]) -> Checkpoint:
    try:
        return _read(files.full_name(name), supported)
    except _FAULTS as error:
        raise BackboneError(f"The backbone {name} cannot be used: {error}") from error


def _read(name: str, supported: Collection[type]) -> Checkpoint:
    config = _read_json(files.require(name, files.CONFIG))
    library: Format = "timm" if "architecture" in config else "transformers"
    # On the meta device no weight is allocated or drawn, only to be overwritten.
    with torch.device("meta"):
        network = _build_timm(config) if library == "timm" else transformers_format.build(config)
    if network is None or type(network) not in supported:
        kind = config.get("architecture") or config.get("model_type")
        raise ValueError(f"it is a {kind!r} network, not a DINOv2, ViT, Swin or ResNet")
    tensors = _read_tensors(files.require(name, files.WEIGHTS))
    if library == "timm":
        settings = resolve_model_data_config(network)
        mean, std = settings["mean"], settings["std"]
    else:
        tensors = transformers_format.to_timm(tensors, config)
        preprocessor = files.find(name, files.PREPROCESSOR)
        mean, std = transformers_format.normalisation(
            config, _read_json(preprocessor) if preprocessor else {}
        )
    if not network.in_chans == len(mean) == len(std) == 3:
        raise ValueError("it is not made for images of three channels")
    _fill(network, tensors)
    fingerprint = _fingerprint(network, [library, *mean, *std])
    return Checkpoint(name, library, network, list(mean), list(std), fingerprint)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path.name} is not a JSON object ({error})") from error


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return {key: tensor for key, tensor in load_file(path).items() if not _UNUSED.search(key)}
    except SafetensorError as error:
        raise ValueError(f"{path.name} is damaged ({error})") from error


def _build_timm(config: dict[str, Any]) -> nn.Module | None:
    if not timm.is_model(config["architecture"]):
        return None
    settings = config.get("pretrained_cfg", config)
    return timm.create_model(
        config["architecture"],
        # Named, so that `model_args` cannot make timm download or unpickle other weights.
        pretrained=False,
        checkpoint_path=None,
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


def _fingerprint(network: nn.Module, settings: list[object]) -> str:
    """A hash of every weight, and of the library and normalisation that they are used with."""
    digest = hashlib.sha256(json.dumps(settings).encode())
    for key, tensor in sorted(network.state_dict().items()):
        if not _UNUSED.search(key):
            digest.update(tensor.numpy().data)
    return digest.hexdigest()
