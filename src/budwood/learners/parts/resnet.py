from torch import Tensor, nn


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3)
        )
        self.shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        return (self.branch(maps) + self.shortcut(maps)).relu()


class SlimResNet18(nn.Sequential):
    """The online protocols' ResNet-18: base width 20, a 3×3 stem and no max-pool."""

    def __init__(self, channels: int, size: int, width: int = 20) -> None:
        # Below 9 pixels the last maps would be 1×1, too few for BatchNorm on a batch of one.
        margin = max(9 - size, 0)
        blocks = [Residual(width, width), Residual(width, width)]
        for wider in (2 * width, 4 * width, 8 * width):
            blocks += [Residual(wider // 2, wider, stride=2), Residual(wider, wider)]
        super().__init__(
            nn.ZeroPad2d((0, margin, 0, margin)),
            convolution(channels, width, 3),
            nn.ReLU(),
            *blocks,
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        self.features = 8 * width
