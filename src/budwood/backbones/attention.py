"""The halves of a transformer block, rebuilt from timm's so that adapters can reach each layer."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.backbones.linear import Linear


class Attention(nn.Module):
    """Self-attention with q, k and v as three layers, where timm fuses them into one."""

    def __init__(self, fused: Any) -> None:
        super().__init__()
        qkv = fused.qkv
        weights = [weight.clone() for weight in qkv.weight.chunk(3)]
        biases = [None] * 3 if qkv.bias is None else [bias.clone() for bias in qkv.bias.chunk(3)]
        self.q, self.k, self.v = map(Linear, weights, biases)
        self.out = Linear(fused.proj.weight, fused.proj.bias)
        self.heads = fused.num_heads

    def forward(self, tokens: Tensor, bias: Tensor | None = None) -> Tensor:
        projected = self.q(tokens), self.k(tokens), self.v(tokens)
        if torch.compiler.is_exporting() and bias is None and len(tokens) == 1:
            q, k, v = (x.view(x.shape[1], self.heads, -1) for x in projected)
            return self.out(_attend_alone(q, k, v).reshape(projected[0].shape))
        q, k, v = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in projected)
        return self.out(_attend(q, k, v, bias).transpose(1, 2).flatten(2))


def _attend_alone(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """For one image's (tokens, heads, channels), which ONNX Runtime multiplies where they lie."""
    scores = q.transpose(0, 1) @ k.permute(1, 2, 0) * q.shape[-1] ** -0.5
    return (scores.softmax(dim=-1) @ v.transpose(0, 1)).transpose(0, 1)


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
    if not (q.is_cpu and q.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(q, k, v, attn_mask=bias)
    # On a CPU the fused kernel gains nothing from bfloat16. Plain products are twice as fast,
    # and four times with their gradient.
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2)
    return (scores if bias is None else scores + bias).softmax(dim=-1) @ v


class GELU(nn.Module):
    """In place where it can be: a block's widest tensor takes longer to allocate than to fill."""

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x) if torch.is_grad_enabled() else torch.ops.aten.gelu_(x)


def with_fast_layers(module: nn.Module) -> nn.Module:
    """The same module, with our `Linear` and `GELU` as its children in place of torch's."""
    for name, child in module.named_children():
        if isinstance(child, nn.Linear):
            setattr(module, name, Linear(child.weight, child.bias))
        elif isinstance(child, nn.GELU) and child.approximate == "none":
            setattr(module, name, GELU())
    return module
