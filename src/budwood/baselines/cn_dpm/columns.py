"""Feature extractors with lateral links: each layer also reads the earlier experts' features."""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from budwood.baselines.base import Setting
from budwood.baselines.parts.networks import Dense, Residual, convolution, margin


class Width(NamedTuple):
    """The first expert is wide. Each later one adds a few units to those that it can read."""

    own: int
    total: int

    @classmethod
    def of(cls, position: int, first: int, later: int) -> "Width":
        return cls(later if position else first, first + position * later)


class Column(nn.Module):
    def __init__(self, features: int, *layers: nn.Module) -> None:
        super().__init__()
        self.features = features  # its own and the earlier columns', at the top
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, earlier: list[Tensor]) -> list[Tensor]:
        levels = []
        for depth, layer in enumerate(self.layers):
            x = torch.cat([earlier[depth].detach(), layer(x)], dim=1) if earlier else layer(x)
            levels.append(x)
        return levels


def linked(columns: Iterable[Column], images: Tensor) -> list[Tensor]:
    """Each column's top features. No gradient flows from a column into the earlier ones."""
    levels: list[Tensor] = []
    tops = []
    for column in columns:
        levels = column(images, levels)
        tops.append(levels[-1])
    return tops


def mlp_column(setting: Setting, position: int) -> Column:
    own, total = Width.of(position, first=64, later=16)
    return Column(
        total,
        nn.Sequential(nn.Flatten(), nn.Linear(math.prod(setting.image_shape), own), nn.ReLU()),
        nn.Sequential(nn.Linear(total, own), nn.ReLU()),
    )


def mlp_decoder(setting: Setting, latent: int, width: int = 64) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(latent, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        Dense(width, math.prod(setting.image_shape)),
    )


def cnn_column(setting: Setting, position: int) -> Column:
    def halve(inputs: int, outputs: int) -> nn.Module:
        layer = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(layer, nn.MaxPool2d(2, ceil_mode=True), nn.ReLU())

    own, total = Width.of(position, first=32, later=4)
    area = math.ceil(setting.image_size / 4) ** 2
    top = nn.Sequential(nn.Flatten(), nn.Linear(2 * total * area, 4 * own), nn.ReLU())
    return Column(4 * total, halve(setting.channels, own), halve(total, 2 * own), top)


def cnn_decoder(setting: Setting, latent: int, width: int = 32) -> nn.Sequential:
    side = math.ceil(setting.image_size / 4)
    crop = setting.image_size - 4 * side
    return nn.Sequential(
        nn.Linear(latent, 4 * width),
        nn.ReLU(),
        Dense(4 * width, 2 * width * side**2),
        nn.ReLU(),
        nn.Unflatten(1, (2 * width, side, side)),
        nn.ConvTranspose2d(2 * width, width, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.ConvTranspose2d(width, setting.channels, 4, stride=2, padding=1),
        nn.ZeroPad2d((0, crop, 0, crop)),
        nn.Flatten(),
    )


def resnet_column(setting: Setting, position: int) -> Column:
    """Normalised image by image, since an expert judges batches that are mostly not its own."""
    own, total = Width.of(position, first=20, later=4)
    stem = convolution(setting.channels, own, 3, norm=nn.InstanceNorm2d)
    block = partial(Residual, norm=nn.InstanceNorm2d)
    return Column(
        8 * total,
        nn.Sequential(margin(setting.image_size), stem, nn.ReLU()),
        block(total, own, stride=1),
        block(total, 2 * own, stride=2),
        block(2 * total, 4 * own, stride=2),
        nn.Sequential(block(4 * total, 8 * own, stride=2), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )
