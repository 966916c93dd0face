import torch
import torch.nn.functional as F
from torch import Tensor, nn


class GrowingHead(nn.Module):
    """A linear layer with a row per class. Changing the rows replaces its parameters.

    Reading: a row starts at zero when its class first appears. The sources know all classes ahead,
    and draw every row at random at the start.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(0, features))
        self.bias = nn.Parameter(torch.zeros(0))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)

    def grow_to(self, classes: int) -> None:
        if missing := classes - len(self.bias):
            self.weight = nn.Parameter(F.pad(self.weight, (0, 0, 0, missing)))
            self.bias = nn.Parameter(F.pad(self.bias, (0, missing)))

    def remove(self, row: int) -> None:
        others = torch.arange(len(self.bias)) != row
        self.weight = nn.Parameter(self.weight[others])
        self.bias = nn.Parameter(self.bias[others])
