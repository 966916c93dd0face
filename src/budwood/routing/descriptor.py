"""What an expert's images look like: probabilistic PCA, a linear autoencoder with a likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

RANK = 32
# A fit to n images explains new ones worse by about 1.6/√n nats a dimension. Half of that is
# given back, or a broad expert would take the images of every small one.
SMALL_SAMPLE_CREDIT = 0.8


@dataclass(frozen=True)
class Descriptor:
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
        variances, axes = torch.linalg.eigh(covariance / scale / scale[:, None])

        rank = min(RANK, images // 4, width // 4)
        # The axes were chosen to fit these images, so new ones lie further from them.
        optimism = ((images + 1) / max(images - 1 - rank, 1)) ** 2
        noise = (optimism * variances[: width - rank].mean()).clamp(min=1e-4)
        relative = (variances[width - rank :] / noise).clamp(min=1)
        return cls(mean, scale * noise.sqrt(), axes.T[width - rank :], relative, images)

    def distances(self, summaries: Tensor) -> Tensor:
        """Squared Mahalanobis distance per dimension: about 1 for the expert's own images."""
        deviations = (summaries - self.mean) / self.scale
        explained = (deviations @ self.axes.T).square() @ (1 - 1 / self.variances)
        return ((deviations.square().sum(dim=1) - explained) / len(self.mean)).clamp(min=1e-6)

    def costs(self, summaries: Tensor) -> Tensor:
        """Nats per dimension under a heavy-tailed density, which one odd image cannot sway."""
        volume = self.scale.log().mean() + self.variances.log().sum() / (2 * len(self.mean))
        credit = SMALL_SAMPLE_CREDIT / max(self.images, 8) ** 0.5
        return self.distances(summaries).log() / 2 + volume - credit

    def tensors(self) -> dict[str, Tensor]:
        return {
            "mean": self.mean,
            "scale": self.scale,
            "axes": self.axes.half(),
            "variances": self.variances,
            "images": torch.tensor(self.images),
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        mean, scale, variances = tensors["mean"], tensors["scale"], tensors["variances"]
        return cls(mean, scale, tensors["axes"].float(), variances, int(tensors["images"]))


def route(descriptors: Sequence[Descriptor], summaries: Tensor) -> Tensor:
    """For each image, the index of the descriptor under which it is likeliest."""
    return torch.stack([descriptor.costs(summaries) for descriptor in descriptors]).argmin(dim=0)
