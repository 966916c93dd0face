"""The feature extractors of an expert: a small ViT, or a small CNN."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def in_patches(images: Tensor, grid: int) -> Tensor:
    """(N, grid², channels·patch²), padded with zeros where the grid overhangs.

    A dense layer over these is a convolution that strides by its own size, and is quicker.
    """
    if overhang := -images.shape[-1] % grid:
        images = F.pad(images, (0, overhang, 0, overhang))
    cut = images.unflatten(3, (grid, -1)).unflatten(2, (grid, -1))
    return cut.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)


class SelfAttention(nn.Module):
    """Multi-head attention among one image's patches (Eq. 2 and 3)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        # For 16 tokens, a CPU's fused attention takes longer than its formula.
        queries, keys, values = qkv.contiguous()
        weights = (queries @ keys.mT / math.sqrt(keys.shape[-1])).softmax(dim=-1)
        return self.merge((weights @ values).transpose(1, 2).flatten(2))


class SmallViT(nn.Module):
    """Cuts any image into a 4×4 grid: the paper's patches of 7 and 8 pixels, at 28 and 32."""

    GRID = 4

    def __init__(self, channels: int, size: int, width: int = 64, features: int = 200) -> None:
        super().__init__()
        patch = math.ceil(size / self.GRID)
        self.features = features
        self.embed = nn.Conv2d(channels, width, patch, stride=patch)
        self.positions = nn.Parameter(0.2 * torch.randn(self.GRID**2, width))
        self.attention = SelfAttention(width, heads=4)
        # Eq. 4 reads all the tokens at once, which learns from fewer images than their mean does.
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Flatten(), nn.Linear(self.GRID**2 * width, features), nn.ReLU()
        )

    def forward(self, images: Tensor) -> Tensor:
        patches = in_patches(2 * images - 1, self.GRID)
        tokens = F.linear(patches, self.embed.weight.flatten(1), self.embed.bias) + self.positions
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
