"""The piece that adapters are made of: what one task does to one frozen module."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.backbones import Layer
from budwood.backbones.convolution import convolve
from budwood.backbones.linear import linear


class Change(nn.Module, ABC):
    """Holds only the task's own tensors. Its `forward(frozen, x)` stands in for `frozen(x)`."""

    @abstractmethod
    def stored(self) -> list[Tensor]:
        """What must be kept to compute the same again. Booleans cost one bit each."""

    def applied_to(self, frozen: nn.Module) -> nn.Module:
        return _Changed(frozen, self)

    def settled(self) -> "Change":
        """For prediction: the same function, with what no input affects worked out once."""
        return self


class _Changed(nn.Module):
    def __init__(self, frozen: nn.Module, change: Change) -> None:
        super().__init__()
        self.frozen, self.change = frozen, change

    def forward(self, x: Tensor) -> Tensor:
        return self.change(self.frozen, x)


class Statistics(Change):
    """A task's own running mean and variance, under the frozen BatchNorm's scale and shift."""

    def __init__(self, mean: Tensor, variance: Tensor) -> None:
        super().__init__()
        self.mean, self.variance = nn.Buffer(mean), nn.Buffer(variance)

    def forward(self, norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
        # One small image can leave one value per channel, which has no variance to measure.
        measure = self.training and x.numel() > x.shape[1]
        return F.batch_norm(
            x, self.mean, self.variance, norm.weight, norm.bias, training=measure, eps=norm.eps
        )

    def stored(self) -> list[Tensor]:
        return [self.mean, self.variance]


def run_with(layer: Layer, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """What the layer would give if it had this weight and bias."""
    if isinstance(layer, nn.Linear):
        return linear(x, weight, bias)
    return convolve(layer, x, weight, bias)


def straight_through(value: Tensor, latent: Tensor) -> Tensor:
    """Exactly `value`, but with its gradient passed on to the latent tensor it was rounded from."""
    return value + (latent - latent.detach()) if torch.is_grad_enabled() else value
