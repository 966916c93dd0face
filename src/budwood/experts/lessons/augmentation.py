"""Photometric augmentation, which shows heads and densities what another camera would change."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts import policy


def is_augmented(digest: bytes) -> bool:
    """A quarter of all images: those of the highest hashes."""
    return digest[0] >= 192


def augment(image: Tensor, digest: bytes) -> Tensor:
    """The image dimmer or brighter, tinted and noisy. Its hash decides how, so order cannot."""
    generator = torch.Generator().manual_seed(int.from_bytes(digest[-7:]))
    exposure, grain, strength = torch.rand(3, generator=generator).tolist()
    gain = policy.GAIN[0] * (policy.GAIN[1] / policy.GAIN[0]) ** exposure
    tint = (policy.TINT * torch.randn(3, 1, 1, generator=generator)).exp()
    size = image.shape[-1]
    grains = math.ceil(size / policy.COARSEST_GRAIN**grain)
    noise = F.interpolate(
        torch.randn(1, 3, grains, grains, generator=generator), size, mode="bilinear"
    )
    return (
        (gain * tint * image + policy.MOST_NOISE * strength * noise[0]).clamp(0, 255).round().byte()
    )
