"""A convolution that leaves out the part of its kernel that meets nothing but padding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.backbones.linear import linear


class Convolution(nn.Conv2d):
    """Takes the place of a layer, with the same weights and settings."""

    def __init__(self, layer: nn.Conv2d) -> None:
        vars(self).update(vars(layer))

    def forward(self, x: Tensor) -> Tensor:
        return convolve(self, x, self.weight, self.bias)


def convolve(layer: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """At 32 px a ResNet's last maps are 1×1, and whole kernels would double a step's time."""
    if torch.compiler.is_exporting() or not _sees_all_at_once(layer, x.shape[2:]):
        return F.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)
    (top, left), (height, width) = map(int, layer.padding), x.shape[2:]
    window = weight[:, :, top : top + height, left : left + width]
    return linear(x.flatten(1), window.flatten(1), bias)[:, :, None, None]


def _sees_all_at_once(layer: nn.Conv2d, extent: torch.Size) -> bool:
    """Whether the kernel takes one position only, and there covers the whole map."""
    sides = zip(extent, map(int, layer.padding), layer.kernel_size, layer.stride, strict=True)
    return (layer.groups, layer.dilation) == (1, (1, 1)) and all(
        padding + size <= kernel <= 2 * padding + size < kernel + stride
        for size, padding, kernel, stride in sides
    )
