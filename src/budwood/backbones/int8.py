"""Eight-bit products through oneDNN, for CPUs that have no bfloat16."""

import torch
from torch import Tensor

WEIGHT_LEVELS = 63  # seven bits: without VNNI, a pair of full products overflows 16
ACTIVATION_LEVELS, ZERO = 127, 128


class Int8Weight:
    def __init__(self, weight: Tensor) -> None:
        self.scales = weight.abs().amax(dim=1).clamp(min=1e-12) / WEIGHT_LEVELS
        levels = (weight / self.scales[:, None]).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(levels, None)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)

    def linear(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Each row of x has its own scale, so that no image's answer depends on another."""
        steps = x.abs().amax(dim=-1, keepdim=True).clamp(min=1e-12) / ACTIVATION_LEVELS
        levels = torch.addcmul(x.new_tensor(ZERO + 0.5), x, 1 / steps).to(torch.uint8)
        weight = self.packed, self.scales, self.zeros
        y = torch.ops.onednn.qlinear_pointwise(
            levels.contiguous(), 1.0, ZERO, *weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.mul_(steps) if bias is None else torch.addcmul(bias, y, steps, out=y)
