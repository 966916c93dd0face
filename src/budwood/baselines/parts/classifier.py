"""A network with a linear head that gains a row for each new class."""

import math
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.baselines.base import Setting
from budwood.baselines.parts.logs import log
from budwood.baselines.parts.modules import evaluating
from budwood.baselines.parts.networks import MLP, SlimResNet18, start_by_xavier


class GrowingHead(nn.Module):
    """A linear layer with a row per class. Changing the rows replaces its parameters."""

    def __init__(self, features: int, *, xavier: bool = False) -> None:
        super().__init__()
        # Xavier's bound also counts the rows, which are few and not known ahead.
        self.bounds = ((6 / features) ** 0.5, 0) if xavier else (features**-0.5, features**-0.5)
        self.weight = nn.Parameter(torch.zeros(0, features))
        self.bias = nn.Parameter(torch.zeros(0))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)

    def grow_to(self, classes: int, generator: torch.Generator | None = None) -> None:
        """New rows are drawn from `generator`, or else are zero.

        Plain SGD needs the draw: a zero row sends the network no gradient, and grows slowly.
        """
        if (missing := classes - len(self.bias)) > 0:
            rows = torch.zeros(missing, self.weight.shape[1] + 1)
            if generator is not None:
                rows.uniform_(-1, 1, generator=generator)
            rows = rows.to(self.weight.device)
            self.weight = nn.Parameter(torch.cat([self.weight, self.bounds[0] * rows[:, :-1]]))
            self.bias = nn.Parameter(torch.cat([self.bias, self.bounds[1] * rows[:, -1]]))

    def remove(self, row: int) -> None:
        others = torch.arange(len(self.bias)) != row
        self.weight = nn.Parameter(self.weight[others])
        self.bias = nn.Parameter(self.bias[others])


def protocol_network(setting: Setting) -> MLP | SlimResNet18:
    """The protocol's network, from pixels in [0, 1] to `.features` numbers for each image."""
    if setting.network == "resnet":
        return SlimResNet18(setting.channels, setting.image_size)
    network = MLP(math.prod(setting.image_shape), setting.hidden)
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
        log("loss", loss)
        weights = list(self.parameters())
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.sub_(gradient, alpha=learning_rate)
