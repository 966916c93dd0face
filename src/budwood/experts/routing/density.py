"""What an expert's images look like: the density of their routing features."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from budwood.experts import policy
from budwood.experts.memory.sums import Sums, eigh


@dataclass(frozen=True)
class Density:
    """Probabilistic PCA: a linear autoencoder with a likelihood. Or several, along a first axis."""

    mean: Tensor  # (width,)
    scale: Tensor  # (width,): in these units, the variance off the axes is 1
    axes: Tensor  # (rank, width), orthonormal, rounded to float16
    variances: Tensor  # (rank,), at least 1
    images: Tensor

    @classmethod
    def fit(cls, sums: Sums) -> Self:
        mean, scatter, images, width = sums.means[0], sums.scatter, sums.rows, len(sums.scatter)
        # The floor stands in for the variation that a handful of images cannot show.
        floor = (0.01 * mean.var() + 1e-8) / images**2
        covariance = scatter / max(images - 1, 1) + floor * torch.eye(width)
        scale = (covariance.diagonal() + 0.1 * covariance.diagonal().mean()).sqrt()
        variances, axes = eigh(covariance / scale / scale[:, None])

        rank = min(policy.DENSITY_RANK, images // 4, width // 4)
        # The axes were chosen to fit these images, so new ones lie further from them.
        optimism = ((images + 1) / max(images - 1 - rank, 1)) ** 2
        noise = (optimism * variances[: width - rank].mean()).clamp(min=1e-4)
        relative = (variances[width - rank :] / noise).clamp(min=1)
        rounded = axes.T[width - rank :].half().contiguous().float()
        return cls(mean, scale * noise.sqrt(), rounded, relative, torch.tensor(images))

    def distances(self, routing: Tensor) -> Tensor:
        """Squared Mahalanobis distance per dimension: about 1 for the expert's own images."""
        deviations = (routing - self.mean) / self.scale
        along = (deviations.movedim(0, -2) @ self.axes.transpose(-1, -2)).movedim(-2, 0)
        explained = (along.square() * (1 - 1 / self.variances)).sum(dim=-1)
        return ((deviations.square().sum(dim=-1) - explained) / routing.shape[-1]).clamp(min=1e-6)

    def negative_log_likelihood(self, routing: Tensor) -> Tensor:
        """Nats per dimension under a heavy-tailed density, which one odd image cannot sway."""
        spread = self.variances.log().sum(dim=-1) / (2 * routing.shape[-1])
        credit = policy.SMALL_SAMPLE_CREDIT / self.images.clamp(min=8).float().sqrt()
        return self.distances(routing).log() / 2 + self.scale.log().mean(dim=-1) + spread - credit
