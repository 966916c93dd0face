"""What the pretrained families have in common: a stem, then blocks cut after the first quarter."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.backbones.base import Backbone, Layer, Reach
from budwood.backbones.checkpoint import Checkpoint


class Pretrained(Backbone):
    def __init__(
        self,
        checkpoint: Checkpoint,
        image_size: int,
        *,
        input_size: int,
        stem: nn.Module,
        blocks: Sequence[nn.Module],
        cut: int | None = None,
    ) -> None:
        super().__init__(
            name=checkpoint.name,
            fingerprint=checkpoint.fingerprint,
            image_size=image_size,
            width=checkpoint.network.num_features,
        )
        self.configuration, self.commit = checkpoint.configuration, checkpoint.commit
        self.pixel_mean = nn.Buffer(255 * torch.tensor(checkpoint.mean).view(3, 1, 1))
        self.pixel_std = nn.Buffer(255 * torch.tensor(checkpoint.std).view(3, 1, 1))
        self.input_size = input_size
        cut = cut or max(1, len(blocks) // 4)
        self.stem = stem
        self.shared_blocks = nn.Sequential(*blocks[:cut])
        self.later_blocks = nn.Sequential(*blocks[cut:])

    @abstractmethod
    def positions(self, hidden: Tensor) -> Tensor:
        """Any block's output as (images, positions, channels): a square grid, row by row."""

    def shared(self, pixels: Tensor) -> Tensor:
        return self.shared_blocks(self.stem(self._normalise(pixels)))

    def summary(self, hidden: Tensor) -> Tensor:
        positions = self.positions(hidden).float()
        mean = positions.mean(dim=1, keepdim=True)
        variance = (positions - mean).square().mean(dim=1)
        # The floor keeps a flat image or a dead channel finite.
        return torch.cat([mean[:, 0], (variance + 1e-6).log() / 2], dim=1)

    def patch_features(self, hidden: Tensor) -> Tensor:
        """Early blocks show specks and late ones shapes, so three depths are added up.

        They are a quarter, three quarters and all of the way in, as far as they share one grid.
        """
        depth = max(1, 2 * len(self.later_blocks) // 3)
        middle = self.later_blocks[:depth](hidden)
        depths = hidden, middle, self.later_blocks[depth:](middle)
        alike = (self.positions(each).float() for each in depths if each.shape == middle.shape)
        return F.normalize(torch.stack([F.normalize(each, dim=2) for each in alike]).sum(0), dim=2)

    def layers(self, reach: Reach) -> dict[str, Layer]:
        return {path: part for path, part in self._within(reach) if isinstance(part, Layer)}

    def batch_norms(self, reach: Reach) -> dict[str, nn.BatchNorm2d]:
        return {
            path: part for path, part in self._within(reach) if isinstance(part, nn.BatchNorm2d)
        }

    def _within(self, reach: Reach) -> Iterator[tuple[str, nn.Module]]:
        if reach == "all":
            return self.named_modules()
        return self.later_blocks.named_modules(prefix="later_blocks")

    def _normalise(self, pixels: Tensor) -> Tensor:
        expected = (3, self.image_size, self.image_size)
        if pixels.shape[1:] != expected:
            raise ValueError(f"Expected a batch of {expected} pixels, not {tuple(pixels.shape)}.")
        if self.pixel_mean.is_cuda and pixels.is_cpu:
            pixels = pixels.pin_memory()  # so that the copy overlaps the card's work
        # One memory layout whatever the caller's, because the layout decides the rounding.
        x = pixels.to(self.pixel_mean.device, non_blocking=self.pixel_mean.is_cuda)
        x = x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        x = (x.to(self.pixel_mean.dtype) - self.pixel_mean) / self.pixel_std
        if self.input_size != self.image_size:
            x = F.interpolate(x, size=self.input_size, mode="bilinear")
        return x


class PatchEmbedding(nn.Module):
    """Square patches to a channels-last grid of tokens. It is no `Layer`: adapters leave it be."""

    def __init__(self, projection: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = projection.weight, projection.bias

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight, self.bias, self.weight.shape[-1]).permute(0, 2, 3, 1)


def patches_across(image_size: int, patch_size: int) -> int:
    """Rounded up: an image is enlarged to whole patches, so that it loses no edge."""
    return math.ceil(image_size / patch_size)
