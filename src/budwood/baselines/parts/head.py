import torch
import torch.nn.functional as F
from torch import Tensor, nn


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
        if missing := classes - len(self.bias):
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
