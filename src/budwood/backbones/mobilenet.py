"""MobileNetV3-Large (Howard et al., 2019), from its tensors under timm's names."""

from collections.abc import Callable, Mapping
from itertools import count, takewhile

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STAGES, HALVING_STAGES, RELU_STAGES = 7, (1, 2, 3, 5), (0, 1, 2)
BATCH_NORM_EPS = 1e-5

Tensors = Mapping[str, Tensor]


def stem_and_stages(tensors: Tensors) -> tuple[nn.Module, nn.ModuleList]:
    def stage(number: int) -> nn.Module:
        activation = nn.ReLU if number in RELU_STAGES else nn.Hardswish
        blocks = takewhile(bool, (_under(tensors, f"blocks.{number}.{i}") for i in count()))
        return nn.Sequential(
            *(
                Block(own, 2 if place == 0 and number in HALVING_STAGES else 1, activation)
                for place, own in enumerate(blocks)
            )
        )

    stem = nn.Sequential(_normed(tensors, "conv_stem", "bn1", stride=2), nn.Hardswish(inplace=True))
    return stem, nn.ModuleList(map(stage, range(STAGES)))


class Block(nn.Sequential):
    """Widen, filter each channel, gate and narrow. The first block does not widen, and the last
    does nothing else.
    """

    def __init__(self, own: Tensors, stride: int, activation: Callable[..., nn.Module]) -> None:
        names = [name for name in ("conv", "conv_pw", "conv_dw") if f"{name}.weight" in own]
        names = [*names, "conv_pwl"] if "conv_pwl.weight" in own else names[::-1]
        layers: list[nn.Module] = []
        for number, name in enumerate(names, 1):
            is_depthwise = name == "conv_dw"
            layers.append(_normed(own, name, f"bn{number}", stride**is_depthwise, is_depthwise))
            if number < len(names) or name == "conv":
                layers.append(activation(inplace=True))
            if is_depthwise and (gate := _under(own, "se")):
                layers.append(SqueezeExcite(gate))
        super().__init__(*layers)

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return y + x if y.shape[1:] == x.shape[1:] else y


class SqueezeExcite(nn.Module):
    def __init__(self, own: Tensors) -> None:
        super().__init__()
        self.reduce, self.expand = (
            _convolution(own[f"{name}.weight"], own[f"{name}.bias"])
            for name in ("conv_reduce", "conv_expand")
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.expand(self.reduce(x.mean((2, 3), keepdim=True)).relu()))


def _normed(
    tensors: Tensors, name: str, norm: str, stride: int = 1, is_depthwise: bool = False
) -> nn.Conv2d:
    """A convolution with its BatchNorm folded in."""
    own = _under(tensors, norm)
    gain = own["weight"] / (own["running_var"] + BATCH_NORM_EPS).sqrt()
    weight = tensors[f"{name}.weight"] * gain[:, None, None, None]
    bias = own["bias"] - gain * own["running_mean"]
    return _convolution(weight, bias, stride, groups=len(weight) if is_depthwise else 1)


def _convolution(weight: Tensor, bias: Tensor, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    outputs, inputs, side, _ = weight.shape
    layer = nn.Conv2d(inputs * groups, outputs, side, stride, side // 2, 1, groups, device="meta")
    layer.weight = nn.Parameter(weight.clone(memory_format=torch.channels_last))
    layer.bias = nn.Parameter(bias.clone())
    return layer


def _under(tensors: Tensors, path: str) -> Tensors:
    start = f"{path}."
    return {key.removeprefix(start): x for key, x in tensors.items() if key.startswith(start)}
