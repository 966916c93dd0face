"""A frozen linear layer that takes the fastest route for the precision in force."""

from functools import cache, cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Linear(nn.Linear):
    """`nn.Linear` around weights that exist already."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        nn.Module.__init__(self)
        self.out_features, self.in_features = weight.shape
        self.weight = nn.Parameter(weight)
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias))

    def forward(self, x: Tensor) -> Tensor:
        if not self.weight.requires_grad and x.dtype == torch.bfloat16:
            return F.linear(x, self._bfloat16, self.bias)
        return linear(x, self.weight, self.bias)

    # Made on first use, and then shared by every expert.
    @cached_property
    def _bfloat16(self) -> Tensor:
        return self.weight.bfloat16()

    def __getstate__(self) -> dict[str, Any]:
        """A copy may be trained, so it leaves that behind."""
        return {key: value for key, value in vars(self).items() if key != "_bfloat16"}


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`, through oneDNN for float32 on a CPU: on AMD's, it is twice as fast as MKL."""
    if not (x.is_cpu and x.numel() and is_plain_float32(x) and _has_product()):
        return F.linear(x, weight, bias)
    weight = weight.contiguous()  # given one with gaps, oneDNN is ten times slower
    if not torch.is_grad_enabled():
        return _product(x, weight, bias)
    rows = _OneDNNLinear.apply(x.flatten(0, -2).contiguous(), weight, bias)
    return rows if x.dim() == 2 else rows.unflatten(0, x.shape[:-1])


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if weight.requires_grad else None, weight)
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


@cache
def _has_product() -> bool:
    """The operator is private to torch, so any release may drop it or change what it means."""
    numbers = torch.arange(20, dtype=torch.float32, device="cpu")
    x, weight, bias = numbers[:12].view(2, 2, 3), numbers[12:18].view(2, 3), numbers[18:]
    try:
        return torch.equal(_product(x, weight, bias), F.linear(x, weight, bias))
    except (AttributeError, RuntimeError, TypeError):
        return False


def is_plain_float32(x: Tensor) -> bool:
    """Whether products with x are computed in float32 now, not autocast or traced for export."""
    return x.dtype == torch.float32 and not (
        torch.compiler.is_exporting() or torch.is_autocast_enabled(x.device.type)
    )


def cast_once(x: Tensor) -> Tensor:
    """Under autocast, x in low precision, so that its several readers share one copy."""
    kind = x.device.type
    return x.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else x
