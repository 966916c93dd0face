"""A ViT's weights under the names that timm gives them, for `vit.ViT` to compute with."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class VisionTransformer(nn.Module):
    num_prefix_tokens, reg_token, no_embed_class = 1, None, False

    def __init__(
        self,
        *,
        image_size: int,
        patch_size: int,
        width: int,
        hidden: int,
        depth: int,
        heads: int,
        qkv_bias: bool,
        scaled: bool,
        gated: bool,
        eps: float,
    ) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"{heads} heads cannot share a width of {width}")

        def block() -> nn.Module:
            qkv, proj = nn.Linear(width, 3 * width, qkv_bias), nn.Linear(width, width)
            return _holding(
                norm1=nn.LayerNorm(width, eps),
                attn=_holding(qkv=qkv, proj=proj, num_heads=heads),
                ls1=LayerScale(width) if scaled else nn.Identity(),
                norm2=nn.LayerNorm(width, eps),
                mlp=Mlp(width, hidden, gated),
                ls2=LayerScale(width) if scaled else nn.Identity(),
            )

        self.num_features = width
        self.patch_embed = _holding(proj=nn.Conv2d(3, width, patch_size, patch_size))
        self.cls_token = nn.Parameter(torch.empty(1, 1, width))
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + (image_size // patch_size) ** 2, width))
        self.norm_pre = nn.Identity()
        self.blocks = nn.ModuleList(block() for _ in range(depth))
        self.norm = nn.LayerNorm(width, eps)


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int, gated: bool) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, hidden)
        self.act = SwiGLU() if gated else nn.GELU()
        self.fc2 = nn.Linear(hidden // 2 if gated else hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(x)))


class SwiGLU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        gate, value = x.chunk(2, dim=-1)
        return F.silu(gate) * value


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.empty(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


def _holding(**parts: object) -> nn.Module:
    module = nn.Module()
    for name, part in parts.items():
        setattr(module, name, part)
    return module
