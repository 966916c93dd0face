import torch
from torch import Tensor


class BalancedMemory:
    """An equal share of the capacity for each class seen, and each share a reservoir."""

    def __init__(self, capacity: int, generator: torch.Generator) -> None:
        self.capacity = capacity
        self.generator = generator
        self.images: dict[int, list[Tensor]] = {}  # by target
        self.seen: dict[int, int] = {}

    @property
    def nbytes(self) -> int:
        return sum(len(images) * images[0].nbytes for images in self.images.values())

    @property
    def share(self) -> int:
        return max(self.capacity // len(self.images), 1)

    def add(self, pixels: Tensor, targets: Tensor) -> None:
        for image, target, chance in zip(
            pixels, targets.tolist(), self._chances(len(pixels)), strict=True
        ):
            if target not in self.images:
                self._make_room_for(target)
            images = self.images[target]
            self.seen[target] += 1
            if len(images) < self.share:
                images.append(image.clone())
            elif (slot := int(chance * self.seen[target])) < self.share:
                images[slot] = image.clone()

    def joined_with(self, pixels: Tensor, targets: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The batch and `count` stored images. Each draw takes a class, then one of its images."""
        if not self.images:
            return pixels, targets
        classes = list(self.images)
        drawn = [classes[int(chance * len(classes))] for chance in self._chances(count)]
        old = [
            self.images[target][int(chance * len(self.images[target]))]
            for target, chance in zip(drawn, self._chances(count), strict=True)
        ]
        return torch.stack([*pixels, *old]), torch.cat([targets, targets.new_tensor(drawn)])

    def _make_room_for(self, target: int) -> None:
        self.images[target], self.seen[target] = [], 0
        for images in self.images.values():
            kept = torch.randperm(len(images), generator=self.generator)[: self.share]
            images[:] = [images[slot] for slot in kept.tolist()]

    def _chances(self, count: int) -> list[float]:
        return torch.rand(count, generator=self.generator, dtype=torch.float64).tolist()
