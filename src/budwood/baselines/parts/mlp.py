from torch import nn

from budwood.baselines.parts.dense import Dense


class MLP(nn.Sequential):
    """Two hidden layers: 784-400-400 on MNIST, as in the online protocols."""

    def __init__(self, inputs: int, width: int = 400) -> None:
        super().__init__(
            nn.Flatten(), Dense(inputs, width), nn.ReLU(), Dense(width, width), nn.ReLU()
        )
        self.features = width
