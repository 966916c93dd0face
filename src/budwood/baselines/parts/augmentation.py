from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Augmentation:
    """A padded crop of each image and, with `flip`, a mirror image half of the time."""

    padding: int
    flip: bool
    generator: torch.Generator

    def __call__(self, pixels: Tensor) -> Tensor:
        count, size = len(pixels), pixels.shape[-1]
        top, left = torch.randint(2 * self.padding + 1, (2, count), generator=self.generator)
        windows = F.pad(pixels, [self.padding] * 4).unfold(2, size, 1).unfold(3, size, 1)
        crops = windows[torch.arange(count), :, top, left]
        if self.flip:
            mirrored = torch.rand(count, generator=self.generator) < 0.5
            crops[mirrored] = crops[mirrored].flip(-1)
        return crops
