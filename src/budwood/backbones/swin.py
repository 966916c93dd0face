"""Swin, at any image size."""

import math

import torch
import torch.nn.functional as F
from timm.models import swin_transformer as timm_swin
from torch import Tensor, nn

from budwood.backbones.attention import Attention, with_fast_layers
from budwood.backbones.checkpoint import Checkpoint
from budwood.backbones.linear import cast_once
from budwood.backbones.pretrained import PatchEmbedding, Pretrained, patches_across


class Swin(Pretrained):
    runs_on_mps = True

    def __init__(self, checkpoint: Checkpoint, image_size: int) -> None:
        network = checkpoint.network
        embedding = network.patch_embed
        patch_size = embedding.patch_size[0]
        blocks = []
        for halvings, stage in enumerate(network.layers):
            across = patches_across(image_size, patch_size * 2**halvings)
            for index, block in enumerate(stage.blocks):
                merge = with_fast_layers(stage.downsample) if index == 0 else nn.Identity()
                blocks.append(Block(block, merge, across, shifted=index % 2 == 1))
        super().__init__(
            checkpoint,
            image_size,
            input_size=patch_size * patches_across(image_size, patch_size),
            stem=nn.Sequential(PatchEmbedding(embedding.proj), embedding.norm),
            blocks=blocks,
        )
        self.norm = network.norm

    def positions(self, hidden: Tensor) -> Tensor:
        return hidden.flatten(1, 2)

    def later(self, hidden: Tensor) -> Tensor:
        return self.norm(self.later_blocks(hidden)).float().mean(dim=(1, 2))


class Block(nn.Module):
    """Attention within windows of a channels-last grid that is `across` tokens wide.

    The grid is padded to whole windows and then shifted, as in the original. timm shifts first,
    which puts its mask in the wrong place whenever there is padding.
    """

    def __init__(
        self, block: timm_swin.SwinTransformerBlock, merge: nn.Module, across: int, shifted: bool
    ) -> None:
        super().__init__()
        trained_window = block.window_size[0]
        self.across = across
        self.window = min(trained_window, across)
        self.shift = self.window // 2 if shifted and across > trained_window else 0
        self.padded = self.window * math.ceil(across / self.window)
        self.merge, self.norm1, self.norm2 = merge, block.norm1, block.norm2
        self.attention = Attention(block.attn)
        self.bias = RelativeBias(block.attn.relative_position_bias_table, self.window)
        self.mlp = with_fast_layers(block.mlp)
        self.seams = nn.Buffer(self._seams(), persistent=False) if self.shift else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.merge(x)
        windows = self._to_windows(cast_once(self.norm1(x)))
        bias = self.bias()
        if self.seams is not None:
            bias = (bias + self.seams).repeat(x.shape[0], 1, 1, 1)
        x = x + self._to_grid(self.attention(windows, bias))
        return x + self.mlp(cast_once(self.norm2(x)))

    def _to_windows(self, grid: Tensor) -> Tensor:
        if padding := self.padded - self.across:
            grid = F.pad(grid, (0, 0, 0, padding, 0, padding))
        if self.shift:
            grid = grid.roll((-self.shift, -self.shift), dims=(1, 2))
        return timm_swin.window_partition(grid, (self.window, self.window)).flatten(1, 2)

    def _to_grid(self, windows: Tensor) -> Tensor:
        shape = (self.window, self.window)
        grid = timm_swin.window_reverse(windows.unflatten(1, shape), shape, *[self.padded] * 2)
        if self.shift:
            grid = grid.roll((self.shift, self.shift), dims=(1, 2))
        return grid[:, : self.across, : self.across]

    def _seams(self) -> Tensor:
        """Per window, a bias that parts the tokens that the shift wrapped round from the rest."""
        wrapped = (torch.arange(self.padded) >= self.padded - self.shift).long()
        grid = (2 * wrapped[:, None] + wrapped)[None, :, :, None]
        regions = timm_swin.window_partition(grid, (self.window, self.window)).flatten(1)
        return -100.0 * (regions[:, None, :, None] != regions[:, None, None, :])


class RelativeBias(nn.Module):
    """A bias per head for each offset between two tokens.

    A window smaller than the trained one uses the middle of the table, so an offset keeps its
    meaning; resizing the table would stretch it.
    """

    def __init__(self, table: Tensor, window: int) -> None:
        super().__init__()
        side = math.isqrt(len(table))
        margin = (side - (2 * window - 1)) // 2
        middle = slice(margin, side - margin)
        self.table = nn.Parameter(table.unflatten(0, (side, side))[middle, middle].flatten(0, 1))
        self.offsets = nn.Buffer(
            timm_swin.get_relative_position_index(window, window), persistent=False
        )

    def forward(self) -> Tensor:
        return self.table[self.offsets].permute(2, 0, 1)[None].contiguous()
