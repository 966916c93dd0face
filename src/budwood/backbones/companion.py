"""A small frozen CNN beside the backbone. It keeps colour and fine detail, which DINOv2 lets go."""

from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood import config
from budwood.backbones.base import Backbone
from budwood.backbones.checkpoint import fingerprint_of, read_files, read_json, read_tensors
from budwood.backbones.files import CONFIG, WEIGHTS, Files
from budwood.backbones.mobilenet import stem_and_stages

SMALLEST_INPUT = 112  # Smaller images are enlarged, or the last maps would be a few cells wide.
# The fingerprint of the default backbone, whatever it is called and wherever it lies.
ACCOMPANIED = "a745c74621142f5158196b6d677f1fbbcb0106bc3bb70d5df850ddf6c7807be4"

_loaded: WeakKeyDictionary[Backbone, "Companion"] = WeakKeyDictionary()


class Companion(nn.Module):
    def __init__(self, files: Files) -> None:
        super().__init__()
        settings = read_json(files.require(CONFIG))["pretrained_cfg"]
        mean, std = settings["mean"], settings["std"]
        stored = read_tensors(files.require(WEIGHTS))
        tensors = {key: x.float() for key, x in stored.items() if not key.startswith("classifier.")}
        self.fingerprint = fingerprint_of(tensors, ["timm", *mean, *std])
        self.mean = nn.Buffer(255 * torch.tensor(mean).view(3, 1, 1))
        self.std = nn.Buffer(255 * torch.tensor(std).view(3, 1, 1))
        self.stem, self.stages = stem_and_stages(tensors)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The maps of its last five stages, for NCHW pixels in 0..255 on any device."""
        x = pixels.to(self.mean.device).permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        x = (x.float() - self.mean) / self.std
        if x.shape[-1] < SMALLEST_INPUT:
            x = F.interpolate(x, size=SMALLEST_INPUT, mode="bilinear")
        x, maps = self.stem(x), []
        for stage in self.stages:
            maps.append(x := stage(x))
        return maps[-5:]


def has_companion(backbone: Backbone) -> bool:
    """Whether a new expert on this backbone reads the companion too."""
    return backbone.fingerprint == ACCOMPANIED


def companion_of(backbone: Backbone) -> Companion:
    """Loaded on first use. A `BackboneError` says why it cannot be had."""
    if backbone not in _loaded:
        # MPS has faults in convolutions over channels-last maps.
        device = "cpu" if backbone.device.type == "mps" else backbone.device
        companion = read_files(config.COMPANION, None, Companion)
        _loaded[backbone] = companion.eval().requires_grad_(False).to(device)
    return _loaded[backbone]
