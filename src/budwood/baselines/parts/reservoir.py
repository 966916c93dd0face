import torch
from torch import Tensor

from budwood.baselines.base import Setting


class Reservoir:
    """A uniform sample of a stream of unknown length (Vitter, 1985)."""

    def __init__(self, setting: Setting, generator: torch.Generator) -> None:
        self.capacity = setting.memory_size
        self.generator = generator
        self.seen = 0
        shape = (self.capacity, *setting.image_shape)
        self.pixels = torch.zeros(shape, dtype=torch.uint8, device=setting.device)
        self.targets = torch.zeros(self.capacity, dtype=torch.long, device=setting.device)

    def __len__(self) -> int:
        return min(self.seen, self.capacity)

    @property
    def nbytes(self) -> int:
        return self.pixels[: len(self)].nbytes + self.targets[: len(self)].nbytes

    def add(self, pixels: Tensor, targets: Tensor) -> None:
        chances = torch.rand(len(pixels), generator=self.generator, dtype=torch.float64)
        for row, chance in enumerate(chances.tolist()):
            slot = self.seen if self.seen < self.capacity else int(chance * (self.seen + 1))
            self.seen += 1
            if slot < self.capacity:
                self.pixels[slot], self.targets[slot] = pixels[row], targets[row]

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` different images, with their targets."""
        slots = torch.randperm(len(self), generator=self.generator)[:count]
        return self.pixels[slots], self.targets[slots]
