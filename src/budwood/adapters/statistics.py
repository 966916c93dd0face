"""BatchNorm statistics that belong to one task."""

import torch.nn.functional as F
from torch import Tensor, nn

from budwood.adapters.change import Change


class Statistics(Change):
    """A running mean and variance in place of the frozen layer's, under its scale and shift."""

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
