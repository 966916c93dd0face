"""Which expert an image belongs to, by the density of each one's routing features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from budwood.experts.sums import eigh

RANK = 32
# A fit to n images explains new ones worse by about 1.6/√n nats a dimension. Half of that is
# given back, or a broad expert would take the images of every small one.
SMALL_SAMPLE_CREDIT = 0.8


@dataclass(frozen=True)
class Density:
    """Probabilistic PCA: a linear autoencoder with a likelihood."""

    mean: Tensor  # (width,)
    scale: Tensor  # (width,): in these units, the variance off the axes is 1
    axes: Tensor  # (rank, width), orthonormal
    variances: Tensor  # (rank,), at least 1
    images: int

    @classmethod
    def fit(cls, mean: Tensor, scatter: Tensor, images: int) -> Self:
        width = len(mean)
        # The floor stands in for the variation that a handful of images cannot show.
        floor = (0.01 * mean.var() + 1e-8) / images**2
        covariance = scatter / max(images - 1, 1) + floor * torch.eye(width)
        scale = (covariance.diagonal() + 0.1 * covariance.diagonal().mean()).sqrt()
        variances, axes = eigh(covariance / scale / scale[:, None])

        rank = min(RANK, images // 4, width // 4)
        # The axes were chosen to fit these images, so new ones lie further from them.
        optimism = ((images + 1) / max(images - 1 - rank, 1)) ** 2
        noise = (optimism * variances[: width - rank].mean()).clamp(min=1e-4)
        relative = (variances[width - rank :] / noise).clamp(min=1)
        return cls(mean, scale * noise.sqrt(), axes.T[width - rank :], relative, images)

    def rounded(self) -> Self:
        """As it is stored, so that an answer is the same before and after a reload."""
        return replace(self, axes=self.axes.half().contiguous().float())

    def distances(self, routing: Tensor) -> Tensor:
        """Squared Mahalanobis distance per dimension: about 1 for the expert's own images."""
        deviations = (routing - self.mean) / self.scale
        explained = (deviations @ self.axes.T).square() @ (1 - 1 / self.variances)
        return ((deviations.square().sum(dim=1) - explained) / len(self.mean)).clamp(min=1e-6)

    def negative_log_likelihood(self, routing: Tensor) -> Tensor:
        """Nats per dimension under a heavy-tailed density, which one odd image cannot sway."""
        volume = self.scale.log().mean() + self.variances.log().sum() / (2 * len(self.mean))
        credit = SMALL_SAMPLE_CREDIT / max(self.images, 8) ** 0.5
        return self.distances(routing).log() / 2 + volume - credit


def route(densities: Sequence[Density], routing: Tensor) -> Tensor:
    """For each image, the index of the density under which it is likeliest."""
    return torch.stack([density.negative_log_likelihood(routing) for density in densities]).argmin(
        dim=0
    )
