"""A linear layer for small networks that are trained on a CPU."""

from itertools import pairwise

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
