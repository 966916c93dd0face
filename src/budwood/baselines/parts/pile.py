import torch
from torch import Tensor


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
