"""The online protocols' networks, and the layers that they are made of."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from budwood.backbones.linear import linear


class Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def perceptron(*widths: int) -> nn.Sequential:
    """Dense layers with a ReLU between each two."""
    layers = [layer for pair in pairwise(widths) for layer in (Dense(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def start_by_xavier(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)


class MLP(nn.Sequential):
    """Two hidden layers: 784-400-400 on MNIST, as in the online protocols."""

    def __init__(self, inputs: int, width: int = 400) -> None:
        super().__init__(
            nn.Flatten(), Dense(inputs, width), nn.ReLU(), Dense(width, width), nn.ReLU()
        )
        self.features = width


Norm = Callable[[int], nn.Module]


def margin(size: int) -> nn.ZeroPad2d:
    """Below 9 pixels the last maps would be 1×1, too few to normalise one image's."""
    missing = max(9 - size, 0)
    return nn.ZeroPad2d((0, missing, 0, missing))


def convolution(
    inputs: int, outputs: int, kernel: int, stride: int = 1, norm: Norm = nn.BatchNorm2d
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False), norm(outputs)
    )


class Residual(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, stride: int = 1, norm: Norm = nn.BatchNorm2d
    ) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            convolution(inputs, outputs, 3, stride, norm),
            nn.ReLU(),
            convolution(outputs, outputs, 3, norm=norm),
        )
        fits = (inputs, stride) == (outputs, 1)
        self.shortcut = nn.Identity() if fits else convolution(inputs, outputs, 1, stride, norm)

    def forward(self, maps: Tensor) -> Tensor:
        return (self.branch(maps) + self.shortcut(maps)).relu()


class SlimResNet18(nn.Sequential):
    """The online protocols' ResNet-18: base width 20, a 3×3 stem and no max-pool."""

    def __init__(self, channels: int, size: int, width: int = 20) -> None:
        blocks = [Residual(width, width), Residual(width, width)]
        for wider in (2 * width, 4 * width, 8 * width):
            blocks += [Residual(wider // 2, wider, stride=2), Residual(wider, wider)]
        super().__init__(
            margin(size),
            convolution(channels, width, 3),
            nn.ReLU(),
            *blocks,
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        self.features = 8 * width
        self.to(memory_format=torch.channels_last)  # a quarter quicker on a CPU
