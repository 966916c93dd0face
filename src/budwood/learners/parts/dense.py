"""A linear layer for small networks that are trained on a CPU."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HAS_ONEDNN = torch.backends.mkldnn.is_available()


class Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return dense(x, self.weight, self.bias)


def perceptron(*widths: int) -> nn.Sequential:
    """Dense layers with a ReLU between each two."""
    layers = [layer for pair in pairwise(widths) for layer in (Dense(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def dense(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear` with its gradients through oneDNN, which on AMD's CPUs is faster than MKL."""
    if not (_HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32 and x.numel()):
        return F.linear(x, weight, bias)
    return _OneDNNLinear.apply(x.flatten(0, -2).contiguous(), weight, bias).unflatten(
        0, x.shape[:-1]
    )


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        for_x, for_weight, for_bias = context.needs_input_grad
        return (
            _product(gradient, weight.T) if for_x else None,
            _product(gradient.T, x.T) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
