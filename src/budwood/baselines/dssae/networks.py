"""The feature extractors of an expert: a small ViT, or a small CNN."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class SelfAttention(nn.Module):
    """Multi-head attention among one image's patches (Eq. 2 and 3)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.merge(F.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2))


class SmallViT(nn.Module):
    """Cuts any image into a 4×4 grid: the paper's patches of 7 and 8 pixels, at 28 and 32."""

    GRID = 4

    def __init__(self, channels: int, size: int, width: int = 64, features: int = 200) -> None:
        super().__init__()
        patch = math.ceil(size / self.GRID)
        overhang = patch * self.GRID - size
        self.features = features
        self.pad = nn.ZeroPad2d((0, overhang, 0, overhang))
        self.embed = nn.Conv2d(channels, width, patch, stride=patch)
        self.positions = nn.Parameter(0.2 * torch.randn(self.GRID**2, width))
        self.attention = SelfAttention(width, heads=4)
        # Eq. 4 reads all the tokens at once, which learns from fewer images than their mean does.
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Flatten(), nn.Linear(self.GRID**2 * width, features), nn.ReLU()
        )

    def forward(self, images: Tensor) -> Tensor:
        patches = self.embed(self.pad(2 * images - 1)).flatten(2).transpose(1, 2).contiguous()
        tokens = patches + self.positions
        return self.mlp(tokens + self.attention(tokens))


class SmallCNN(nn.Sequential):
    """Two convolution blocks and a hidden layer."""

    def __init__(self, channels: int, size: int, width: int = 16, features: int = 64) -> None:
        super().__init__(
            nn.Conv2d(channels, width, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(2 * width * math.ceil(size / 4) ** 2, features),
            nn.ReLU(),
        )
        self.features = features
