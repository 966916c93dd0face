import math
from typing import Self

import torch
from torch import Tensor, nn

from budwood.baselines.base import Setting
from budwood.baselines.parts.dense import start_by_xavier
from budwood.baselines.parts.head import GrowingHead
from budwood.baselines.parts.mlp import MLP
from budwood.baselines.parts.modules import evaluating
from budwood.baselines.parts.resnet import SlimResNet18


def protocol_network(setting: Setting) -> MLP | SlimResNet18:
    """The protocol's network, from pixels in [0, 1] to `.features` numbers for each image."""
    if setting.network == "resnet":
        return SlimResNet18(setting.channels, setting.image_size)
    network = MLP(math.prod(setting.image_shape))
    if setting.xavier:
        start_by_xavier(network)
    return network


class Classifier(nn.Module):
    """A network and a head that grows. Pixels run from 0 to 255, as bytes or floats."""

    def __init__(self, network: nn.Module, features: int, *, xavier: bool = False) -> None:
        super().__init__()
        self.network = network
        self.head = GrowingHead(features, xavier=xavier)

    @classmethod
    def of_protocol(cls, setting: Setting) -> Self:
        network = protocol_network(setting)
        return cls(network, network.features, xavier=setting.xavier)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.network(pixels / 255))

    @torch.no_grad()
    def logits(self, pixels: Tensor) -> Tensor:
        with evaluating(self):
            return self(pixels)

    def descend(self, loss: Tensor, learning_rate: float) -> None:
        """One step of plain SGD. It keeps no state, so the head may grow between steps."""
        weights = list(self.parameters())
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.sub_(gradient, alpha=learning_rate)
