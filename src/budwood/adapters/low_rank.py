"""A frozen layer plus a low-rank term, computed in whichever way the batch favours.

A linear layer's factors are L (in × K) and R (K × out). A convolution's are L (height·in × K)
and R (K × width·out), so their product has one entry for each of the kernel's.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.adapters.change import Change, run_with
from budwood.backbones import Layer
from budwood.backbones.linear import is_plain_float32


class LowRank(Change):
    """W + LR, for factors that no longer learn."""

    def __init__(self, left: Tensor, right: Tensor) -> None:
        super().__init__()
        self.left, self.right = nn.Buffer(left), nn.Buffer(right)

    def forward(self, layer: Layer, x: Tensor) -> Tensor:
        return low_rank(layer, x, self.left, self.right)

    def stored(self) -> list[Tensor]:
        return [self.left, self.right]


def factor_shapes(layer: Layer, rank: int) -> tuple[tuple[int, int], tuple[int, int]]:
    outputs, inputs, height, width = (*layer.weight.shape, 1, 1)[:4]
    return (height * inputs, rank), (rank, width * outputs)


def low_rank(
    layer: Layer, x: Tensor, left: Tensor, right: Tensor, scale: Tensor | None = None
) -> Tensor:
    """(x(W + LR) + b) ⊙ scale."""
    if _should_fold(layer, x, left, right):
        return _folded(layer, x, left, right, scale)
    if isinstance(layer, nn.Linear):
        y = _linear_terms(layer, x, left, right)
        return y if scale is None else y.mul_(scale.to(y.dtype))
    y = _convolution_terms(layer, x, left, right)
    return y if scale is None else y.mul_(scale.to(y.dtype)[:, None, None])


def _should_fold(layer: Layer, x: Tensor, left: Tensor, right: Tensor) -> bool:
    if isinstance(layer, nn.Conv2d) and layer.groups > 1:
        return True  # the factors describe one group's inputs, so xL does not exist
    # Training would need the whole weight's gradient, and bfloat16 would round the term away.
    if torch.is_grad_enabled() or not is_plain_float32(x):
        return False
    rows = x.numel() // layer.weight.shape[1]
    return rows * (left.shape[0] + right.shape[1]) > layer.weight.numel()


def _folded(layer: Layer, x: Tensor, left: Tensor, right: Tensor, scale: Tensor | None) -> Tensor:
    """The folded weight lives for this call only: kept, it would cost a backbone per task."""
    if isinstance(layer, nn.Linear):
        weight = torch.addmm(layer.weight, right.T, left.T)
    else:
        outputs, inputs, height, width = layer.weight.shape
        product = (right.T @ left.T).view(width, outputs, height, inputs)
        weight = layer.weight + product.permute(1, 3, 2, 0)
    bias: Tensor | None = layer.bias
    if scale is not None:
        weight.mul_(scale.view(-1, *[1] * (weight.dim() - 1)))
        bias = None if bias is None else bias * scale
    return run_with(layer, x, weight, bias)


def _linear_terms(layer: nn.Linear, x: Tensor, left: Tensor, right: Tensor) -> Tensor:
    rows = x.flatten(0, -2)
    y = layer(rows)
    return y.addmm_(rows @ left, right.to(y.dtype)).unflatten(0, x.shape[:-1])


def _convolution_terms(layer: nn.Conv2d, x: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """L is a convolution down the columns to K channels, and R one along the rows from them."""
    outputs, inputs, height, width = layer.weight.shape
    down = left.reshape(height, 1, inputs, -1).permute(3, 2, 0, 1)
    along = right.reshape(-1, 1, width, outputs).permute(3, 0, 1, 2)
    stride, padding, dilation = layer.stride, layer.padding, layer.dilation
    # A strided 1×1 convolution from few channels corrupts memory in training (oneDNN issue 6035),
    # so L takes both of a shortcut's strides.
    early, late = (stride[1], 1) if (width, padding[1]) == (1, 0) else (1, stride[1])
    narrow = F.conv2d(x, down, None, (stride[0], early), (int(padding[0]), 0), (dilation[0], 1))
    term = F.conv2d(narrow, along, None, (1, late), (0, int(padding[1])), (1, dilation[1]))
    return layer(x).add_(term)
