from collections.abc import Callable

import torch
from torch import Tensor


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
