import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

WARM_UP = 0.01  # of the steps: 5 epochs in 500


class Descent:
    """AdamW on some modules, with a warm-up and a cosine decay. The rest of `network` is frozen."""

    def __init__(
        self, network: nn.Module, trained: Sequence[nn.Module], rate: float, steps: int
    ) -> None:
        network.requires_grad_(False)
        weights = nn.ModuleList(trained).requires_grad_().parameters()
        self.optimiser = torch.optim.AdamW(weights, rate, weight_decay=1e-6, fused=True)
        self.rates = (rate * schedule((step + 0.5) / steps) for step in range(steps))

    def step(self, loss: Tensor) -> None:
        self.optimiser.param_groups[0]["lr"] = next(self.rates)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()


def schedule(progress: float) -> float:
    return min(progress / WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2
