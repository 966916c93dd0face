"""ViT and DINOv2."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.backbones.attention import Attention, with_fast_layers
from budwood.backbones.checkpoint import Checkpoint
from budwood.backbones.linear import cast_once
from budwood.backbones.pretrained import PatchEmbedding, Pretrained, patches_across

# Earlier class tokens and the patches keep detail that the last class token has let go.
READ_BLOCKS = 3
TRAINING_SHARE, MOST_TRAINING_PATCHES = 0.72, 128


class ViT(Pretrained):
    runs_on_mps = True

    def __init__(self, checkpoint: Checkpoint, image_size: int) -> None:
        network = checkpoint.network
        patch_size = network.patch_embed.proj.kernel_size[0]
        across = patches_across(image_size, patch_size)
        # Each library resizes the position embedding in its own way; follow the checkpoint's.
        positions = Positions(network, across, antialias=checkpoint.format == "timm")
        super().__init__(
            checkpoint,
            image_size,
            input_size=patch_size * across,
            stem=nn.Sequential(
                PatchEmbedding(network.patch_embed.proj), positions, network.norm_pre
            ),
            blocks=[Block(block) for block in network.blocks],
        )
        self.norm = network.norm
        self.prefix_tokens = network.num_prefix_tokens
        self.width = network.num_features * (1 + min(READ_BLOCKS, len(self.later_blocks)))
        self.meaning = slice(-2 * network.num_features, -network.num_features)  # the last token

    def positions(self, hidden: Tensor) -> Tensor:
        return hidden[:, self.prefix_tokens :]

    def later(self, hidden: Tensor) -> Tensor:
        """The normed class token after each of the last blocks, then the mean normed patch."""
        class_tokens = []
        for block in self.later_blocks:
            hidden = block(hidden)
            class_tokens.append(self.norm(hidden[:, 0]))
        patches = self.positions(self.norm(hidden)).mean(dim=1)
        return torch.cat([*class_tokens[-READ_BLOCKS:], patches], dim=1).float()

    def thin(self, hidden: Tensor, generator: torch.Generator) -> Tensor:
        images, patches = self.positions(hidden).shape[:2]
        kept = min(MOST_TRAINING_PATCHES, math.ceil(TRAINING_SHARE * patches))
        order = torch.rand(images, patches, generator=generator).argsort(dim=1)
        chosen = self.positions(hidden)[torch.arange(images)[:, None], order[:, :kept]]
        return torch.cat([hidden[:, : self.prefix_tokens], chosen], dim=1)


class Positions(nn.Module):
    """Puts the class token and any registers before the patches, and adds where each one is."""

    def __init__(self, network: Any, across: int, antialias: bool) -> None:
        super().__init__()
        tokens = (network.cls_token, network.reg_token)
        prefix = torch.cat([token for token in tokens if token is not None], dim=1)
        embedding = network.pos_embed
        if network.no_embed_class:
            embedding = torch.cat([torch.zeros_like(prefix), embedding], dim=1)
        own, patches = embedding.tensor_split([prefix.shape[1]], dim=1)
        grid = patches.unflatten(1, (math.isqrt(patches.shape[1]), -1)).permute(0, 3, 1, 2)
        if grid.shape[2] != across:
            grid = F.interpolate(grid, across, mode="bicubic", antialias=antialias)
        self.prefix = nn.Parameter(prefix)
        self.embedding = nn.Parameter(torch.cat([own, grid.flatten(2).mT], dim=1))

    def forward(self, grid: Tensor) -> Tensor:
        prefix = self.prefix.expand(grid.shape[0], -1, -1)
        return torch.cat([prefix, grid.flatten(1, 2)], dim=1) + self.embedding


class Block(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.norm1, self.norm2 = block.norm1, block.norm2
        self.attention = Attention(block.attn)
        self.mlp = with_fast_layers(block.mlp)
        self.scale1, self.scale2 = block.ls1, block.ls2

    def forward(self, x: Tensor) -> Tensor:
        x = _add(x, self.attention(cast_once(self.norm1(x))), self.scale1)
        return _add(x, self.mlp(cast_once(self.norm2(x))), self.scale2)


def _add(x: Tensor, branch: Tensor, scale: Any) -> Tensor:
    """x + scale(branch), in one pass over memory."""
    return torch.addcmul(x, branch, scale.gamma) if hasattr(scale, "gamma") else x + branch
