"""The ways in which methods choose the images that they keep."""

from collections.abc import Callable

import torch
from torch import Tensor

from budwood.baselines.base import Setting


class Pile:
    """Every image that was added, in order, or with a `limit` only the latest."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit
        self.batches: list[tuple[Tensor, Tensor]] = []
        self.size = 0

    def __len__(self) -> int:
        return self.size

    @property
    def nbytes(self) -> int:
        return sum(pixels.nbytes + targets.nbytes for pixels, targets in self.batches)

    def add(self, pixels: Tensor, targets: Tensor) -> None:
        self.batches.append((pixels.clone(), targets))  # the caller may reuse its tensor
        self.size += len(pixels)
        if self.limit is not None and self.size > self.limit:
            pixels, targets = self.contents()
            self.batches, self.size = [(pixels[-self.limit :], targets[-self.limit :])], self.limit

    def contents(self) -> tuple[Tensor, Tensor]:
        return joined(self.batches)

    def drain(self) -> tuple[Tensor, Tensor]:
        contents = self.contents()
        self.batches, self.size = [], 0
        return contents


def joined(batches: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    pixels, targets = zip(*batches, strict=True)
    return torch.cat(pixels), torch.cat(targets)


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

    def add(self, pixels: Tensor, targets: Tensor) -> dict[int, int]:
        """Returns the row that each changed slot now holds."""
        chances = torch.rand(len(pixels), generator=self.generator, dtype=torch.float64)
        taken = {}
        for row, chance in enumerate(chances.tolist()):
            slot = self.seen if self.seen < self.capacity else int(chance * (self.seen + 1))
            self.seen += 1
            if slot < self.capacity:
                self.pixels[slot], self.targets[slot], taken[slot] = pixels[row], targets[row], row
        return taken

    def slots(self, count: int) -> Tensor:
        """Of up to `count` different images."""
        return torch.randperm(len(self), generator=self.generator)[:count]

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        slots = self.slots(count)
        return self.pixels[slots], self.targets[slots]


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


class Exemplars:
    """An equal share of images for each class, chosen by herding (Rebuffi et al., 2017)."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.of_class: list[Tensor] = []  # the most representative first

    @property
    def nbytes(self) -> int:
        return sum(pixels.nbytes for pixels in self.of_class)

    def share(self, classes: int) -> int:
        return max(self.capacity // classes, 1)

    def joined_with(self, pixels: Tensor, targets: Tensor, classes: int) -> list[Tensor]:
        """For each class, its exemplars and then its images among these."""
        return [
            torch.cat([*self.of_class[target : target + 1], pixels[targets == target]])
            for target in range(classes)
        ]

    @torch.no_grad()
    def admit(
        self, pixels: Tensor, targets: Tensor, classes: int, embed: Callable[[Tensor], Tensor]
    ) -> None:
        """Herd the classes among these images, and shorten the others' lists to make room."""
        share = self.share(classes)
        self.of_class = self.joined_with(pixels, targets, classes)
        for target in targets.unique().tolist():
            candidates = self.of_class[target]
            features = torch.cat([embed(batch) for batch in candidates.split(256)])
            self.of_class[target] = candidates[herd(features, share)]
        self.of_class = [kept[:share].clone() for kept in self.of_class]


def labelled(of_class: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The classes' images as one batch, with their targets."""
    pixels = torch.cat(of_class)
    targets = torch.repeat_interleave(torch.tensor([len(images) for images in of_class]))
    return pixels, targets.to(pixels.device)


def herd(features: Tensor, count: int) -> list[int]:
    """Rows in turn, each the one that brings the chosen rows' mean closest to the mean of all."""
    deviations = features - features.mean(dim=0)
    # Row i would leave the chosen deviations' sum s at ‖s + dᵢ‖² = ‖s‖² + 2·s·dᵢ + ‖dᵢ‖².
    costs = deviations.square().sum(dim=1)
    chosen = []
    for _ in range(min(count, len(features))):
        row = int(costs.argmin())
        chosen.append(row)
        costs += 2 * (deviations @ deviations[row])
        costs[row] = torch.inf
    return chosen
