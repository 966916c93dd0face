"""What every backbone promises."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import chain
from typing import Any, Literal, Self, TypeVar

import torch
from torch import Tensor, nn

from budwood.errors import BackboneError

Layer = nn.Linear | nn.Conv2d
Reach = Literal["later", "all"]
ModuleT = TypeVar("ModuleT", bound=nn.Module)


class Backbone(nn.Module, ABC):
    """A frozen network in two parts: first blocks that all experts share, and later ones."""

    # MPS has known faults with the channels-last maps and strided weights of convolutions
    # (torch's issues 175189, 175190 and 192212), and cannot pool to every grid.
    runs_on_mps = False
    configuration: str | None = None  # a hash of the settings that the fingerprint leaves out
    commit: str | None = None  # on the Hub
    meaning = slice(None)  # the features that say what an image is, and least of how it was taken

    def __init__(self, *, name: str, fingerprint: str, image_size: int, width: int) -> None:
        super().__init__()
        self.name = name
        self.fingerprint = fingerprint
        self.image_size = image_size
        self.width = width

    @abstractmethod
    def shared(self, pixels: Tensor) -> Tensor:
        """The first blocks' output, batch first, for NCHW pixels in 0..255 on any device."""

    @abstractmethod
    def summary(self, hidden: Tensor) -> Tensor:
        """A float32 row per image that describes the first blocks' output, for routing."""

    @abstractmethod
    def later(self, hidden: Tensor) -> Tensor:
        """A float32 row of `width` features per image."""

    def forward(self, pixels: Tensor) -> Tensor:
        return self.later(self.shared(pixels))

    def patch_features(self, hidden: Tensor) -> Tensor:
        """Rows of unit length, shaped (images, positions, channels), for finding defects."""
        raise BackboneError(f"A normal class needs a pretrained backbone, not {self.name}.")

    def thin(self, hidden: Tensor, generator: torch.Generator) -> Tensor:
        """For training, a random part of the first blocks' output, if the later ones take that."""
        return hidden

    def layers(self, reach: Reach) -> dict[str, Layer]:
        """The layers that an adapter may change, by path."""
        return {}

    def batch_norms(self, reach: Reach) -> dict[str, nn.BatchNorm2d]:
        """The layers whose statistics a task may keep for itself, by path."""
        return {}

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers())).device

    def view(self, replacements: Mapping[str, nn.Module]) -> Self:
        """This backbone with other modules at the given paths. No tensor is copied."""
        return _replace(self, replacements)

    def freeze(self, device: torch.device) -> Self:
        """Move to the device and stop all learning: the last step in making a backbone."""
        if device.type == "mps" and not self.runs_on_mps:
            device = torch.device("cpu")
        if device.type == "cuda":
            # By default cuDNN rounds a float32 convolution's inputs to 10 bits. The switch is
            # global to the process, so turning it off around each call would race between threads.
            torch.backends.cudnn.allow_tf32 = False
        return super().train(False).requires_grad_(False).to(device)

    def train(self, mode: bool = True) -> Self:
        """Do nothing: in training mode, BatchNorm would change even without gradients."""
        return self


def _replace(module: ModuleT, replacements: Mapping[str, nn.Module]) -> ModuleT:
    children: dict[str, Any] = dict(module._modules)
    deeper: dict[str, dict[str, nn.Module]] = {}
    for path, replacement in replacements.items():
        child, _, rest = path.partition(".")
        if child not in children:
            raise KeyError(f"{type(module).__name__} has no submodule {child!r}")
        if rest:
            deeper.setdefault(child, {})[rest] = replacement
        else:
            children[child] = replacement
    for child, inside in deeper.items():
        children[child] = _replace(children[child], inside)
    return with_children(module, children)


def with_children(module: ModuleT, children: Mapping[str, nn.Module | None]) -> ModuleT:
    """A module that shares all else with this one."""
    twin = copy.copy(module)
    twin._modules = dict(children)
    return twin
