"""Reading a checkpoint of either format into a network that is laid out as timm's.

Importing timm takes as long as importing torch, so the default networks do without it.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from budwood.backbones import transformers_format
from budwood.backbones.files import CONFIG, PINNED, PREPROCESSOR, WEIGHTS, Files, full_name
from budwood.errors import BackboneError

Format = Literal["timm", "transformers"]
T = TypeVar("T")

# Pretraining aids, and tables that follow from the image size.
_UNUSED = re.compile(r"pooler\.|(mask_token|relative_position_index|attn_mask|_tracked)$")
_CLASSIFIER = re.compile(r"^(head|head_dist|fc|classifier)\.")
# What a damaged file or a senseless configuration makes timm or torch raise.
FAULTS = (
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
    network: Any  # at its native size; timm leaves its attributes untyped
    mean: list[float]
    std: list[float]
    fingerprint: str  # of the weights and the normalisation
    configuration: str  # a hash of the other settings that decide what it computes
    commit: str | None  # on the Hub


def read_checkpoint(name: str, commit: str | None = None) -> Checkpoint:
    return read_files(name, commit, _read)


def read_files(name: str, commit: str | None, read: Callable[[Files], T]) -> T:
    """If the commit cannot be had, the usual one may still hold the same network."""
    found = full_name(name)
    if commit:
        with suppress(BackboneError, *FAULTS):
            return read(Files(found, commit))
    try:
        return read(Files(found, PINNED.get(found)))
    except FAULTS as error:
        raise BackboneError(f"The backbone {name} cannot be used: {error}") from error


def _read(files: Files) -> Checkpoint:
    config = read_json(files.require(CONFIG))
    library: Format = "timm" if "architecture" in config else "transformers"
    # On the meta device no weight is allocated or drawn, only to be overwritten.
    with torch.device("meta"):
        network: Any = (_build_timm if library == "timm" else transformers_format.build)(config)
    tensors = read_tensors(files.require(WEIGHTS))
    if library == "timm":
        mean, std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
        settings = {"architecture": config["architecture"], **config.get("model_args", {})}
    else:
        tensors = transformers_format.to_timm(tensors, config)
        preprocessor = files.find(PREPROCESSOR)
        mean, std = transformers_format.normalisation(
            config, read_json(preprocessor) if preprocessor else {}
        )
        settings = transformers_format.settings(config)
    if not getattr(network, "in_chans", 3) == len(mean) == len(std) == 3:
        raise ValueError("it is not made for images of three channels")
    _fill(network, tensors)
    return Checkpoint(
        files.name,
        library,
        network,
        list(mean),
        list(std),
        fingerprint=fingerprint_of(network.state_dict(), [library, *mean, *std]),
        configuration=hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest(),
        commit=files.commit(),
    )


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path.name} is not a JSON object ({error})") from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return {key: tensor for key, tensor in load_file(path).items() if not _UNUSED.search(key)}
    except SafetensorError as error:
        raise ValueError(f"{path.name} is damaged ({error})") from error


def _build_timm(config: dict[str, Any]) -> nn.Module:
    import timm

    if not timm.is_model(config["architecture"]):
        raise ValueError(f"it is a {config['architecture']!r} network, which timm does not know")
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
    # What a head keeps without its classifier, such as ConvNeXt's norm, is needed.
    tensors = {k: t for k, t in tensors.items() if k in needed or not _CLASSIFIER.search(k)}
    found = {key: tensor.shape for key, tensor in tensors.items()}
    if misfits := sorted({key for key, _ in needed.items() ^ found.items()}):
        raise ValueError(
            f"{len(misfits)} tensors in {WEIGHTS} are missing, extra or not of the shape "
            f"that {CONFIG} implies, such as {misfits[0]}"
        )
    # Copied, because the file is only mapped into memory and might change under us.
    copies = {key: tensor.to(torch.float32, copy=True) for key, tensor in tensors.items()}
    network.load_state_dict(copies, strict=False, assign=True)
    _compute_buffers(network)


def _compute_buffers(network: nn.Module) -> None:
    """Those that no file stores, such as rotary positions, are still on the meta device."""
    for key, buffer in list(network.named_buffers()):
        if buffer.is_meta:
            path, _, name = key.rpartition(".")
            owner = network.get_submodule(path)
            if not (hasattr(owner, "init_non_persistent_buffers") or key.endswith("_tracked")):
                raise ValueError(f"its layer {key} is of an unsupported kind")
            setattr(owner, name, torch.zeros_like(buffer, device="cpu"))
    for module in network.modules():
        getattr(module, "init_non_persistent_buffers", lambda: None)()


def fingerprint_of(tensors: Mapping[str, Tensor], settings: list[object]) -> str:
    """A hash of every weight, and of the library and normalisation that they are used with."""
    digest = hashlib.sha256(json.dumps(settings).encode())
    for key, tensor in sorted(tensors.items()):
        if not _UNUSED.search(key):
            digest.update(tensor.numpy().data)
    return digest.hexdigest()
