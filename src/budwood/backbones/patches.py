"""A backbone with no pretraining: whitened patch filters (Coates, Lee and Ng, 2011)."""

from collections.abc import Mapping
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.backbones.base import Backbone
from budwood.config import PATCHES
from budwood.errors import BackboneError

FILTERS = 256
SIDE = 5
CELLS = 3  # responses are pooled over a grid this wide
CONTRAST_FLOOR = 10 / 255**2
WHITENING_FLOOR = 0.1
THRESHOLD = 0.6
SAMPLED_PATCHES = 40_000
SMALLEST_IMAGE, LARGEST_IMAGE = 8, 128


class Patches(Backbone):
    def __init__(self, tensors: Mapping[str, Tensor], image_size: int) -> None:
        self.check_size(image_size)
        width = 2 * len(tensors["filters"]) * CELLS**2
        super().__init__(name=PATCHES, fingerprint="", image_size=image_size, width=width)
        self.filters = nn.Buffer(tensors["filters"].contiguous(memory_format=torch.channels_last))
        self.bias = nn.Buffer(tensors["bias"])

    @staticmethod
    def check_size(image_size: int) -> None:
        if not SMALLEST_IMAGE <= image_size <= LARGEST_IMAGE:
            raise BackboneError(
                f"The {PATCHES} backbone takes an image size from {SMALLEST_IMAGE} to "
                f"{LARGEST_IMAGE} px, not {image_size}."
            )

    @classmethod
    def fit(cls, pixels: Tensor, generator: torch.Generator) -> Self:
        """Filters from spherical k-means on these images' patches. No label is used."""
        patches = _sample_patches(pixels, generator)
        centre = patches.mean(dim=0)
        variances, axes = torch.linalg.eigh(patches.T.cov())
        whitening = axes * (variances + WHITENING_FLOOR).rsqrt() @ axes.T
        whitened = (patches - centre) @ whitening

        atoms = F.normalize(torch.randn(FILTERS, whitened.shape[1], generator=generator))
        for _ in range(10):
            responses = whitened @ atoms.T
            nearest = responses.abs().argmax(dim=1, keepdim=True)
            pulls = responses.gather(1, nearest) * whitened
            atoms = F.normalize(atoms.index_add(0, nearest[:, 0], pulls))

        filters = atoms @ whitening
        # A filter that sums to zero takes out each patch's brightness by itself.
        level = (filters - filters.mean(dim=1, keepdim=True)).view(-1, 3, SIDE, SIDE)
        return cls({"filters": level, "bias": -filters @ centre}, pixels.shape[-1])

    def shared(self, pixels: Tensor) -> Tensor:
        # A few images at a time keep the responses in the CPU's cache.
        x = pixels.to(self.device).float().div(255).contiguous(memory_format=torch.channels_last)
        return torch.cat([self._pooled(few) for few in x.split(8 if x.is_cpu else 1024)])

    def _pooled(self, x: Tensor) -> Tensor:
        brightness, energy = (
            F.avg_pool2d(power.mean(dim=1, keepdim=True), SIDE, stride=1) for power in (x, x * x)
        )
        gain = (energy - brightness.square() + CONTRAST_FLOOR).rsqrt()
        responses = torch.addcmul(self.bias[:, None, None], F.conv2d(x, self.filters), gain)
        rising = F.adaptive_avg_pool2d(responses.clamp(min=THRESHOLD), CELLS) - THRESHOLD
        falling = -THRESHOLD - F.adaptive_avg_pool2d(responses.clamp_(max=-THRESHOLD), CELLS)
        return (torch.cat([rising, falling], dim=1).float() + 1e-3).sqrt().flatten(2)

    def summary(self, hidden: Tensor) -> Tensor:
        return hidden.mean(dim=2)

    def later(self, hidden: Tensor) -> Tensor:
        return hidden.flatten(1)


def _sample_patches(pixels: Tensor, generator: torch.Generator) -> Tensor:
    """Random patches as rows, each with its brightness and contrast taken out."""
    windows = pixels.unfold(2, SIDE, 1).unfold(3, SIDE, 1)
    images, _, down, across = windows.shape[:4]
    image, row, column = (
        torch.randint(count, (SAMPLED_PATCHES,), generator=generator)
        for count in (images, down, across)
    )
    patches = windows[image, :, row, column].flatten(1) / 255
    variance, brightness = torch.var_mean(patches, dim=1, correction=0, keepdim=True)
    return (patches - brightness) * (variance + CONTRAST_FLOOR).rsqrt()
