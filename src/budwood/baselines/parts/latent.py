"""The terms of a variational autoencoder's bound."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Far above a trained encoder's. One outlying photograph can reach 200, whose exponential overflows.
LARGEST_LOG_VARIANCE = 10


class Gaussian:
    """A diagonal Gaussian for each row, given as its means and then its log variances."""

    def __init__(self, parameters: Tensor) -> None:
        self.mean, log_variance = parameters.chunk(2, dim=-1)
        self.log_variance = log_variance.clamp(max=LARGEST_LOG_VARIANCE)

    def sample(self, generator: torch.Generator, *draws: int) -> Tensor:
        noise = torch.randn((*draws, *self.mean.shape), generator=generator)
        return self.at(noise.to(self.mean.device))

    def at(self, noise: Tensor) -> Tensor:
        """The samples that this standard normal noise picks."""
        return self.mean + noise * (self.log_variance / 2).exp()

    def divergence(self, prior: "Gaussian | None" = None) -> Tensor:
        """Each row's KL divergence from the prior, by default the standard normal."""
        shift, log_ratio = self.mean.square(), self.log_variance
        if prior is not None:
            shift = (self.mean - prior.mean).square() / prior.log_variance.exp()
            log_ratio = self.log_variance - prior.log_variance
        return (shift + log_ratio.exp() - log_ratio - 1).sum(dim=-1) / 2


def bernoulli_error(logits: Tensor, images: Tensor) -> Tensor:
    """−log p(x|z) of each flattened image. Grey levels count as probabilities."""
    return F.binary_cross_entropy_with_logits(logits, images, reduction="none").sum(dim=1)
