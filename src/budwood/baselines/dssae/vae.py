"""An expert's autoencoder V. Its error on an image says how unfamiliar the image is."""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.baselines.dssae.networks import in_patches
from budwood.baselines.parts.latent import Gaussian
from budwood.baselines.parts.networks import Dense


class VAE(nn.Module):
    """Takes pixels from 0 to 255. The error is the squared error over [0, 1], plus a KL term."""

    # At full weight the code carries so little that reconstructions blur and routing suffers.
    kl_weight: ClassVar[float]

    def __init__(self, encoder: nn.Sequential, latent: int, decoder: nn.Sequential) -> None:
        super().__init__()
        self.encoder, self.latent, self.decoder = encoder, latent, decoder

    def prepared(self, pixels: Tensor) -> Tensor:
        """The images as the encoder takes them."""
        raise NotImplementedError

    def squared_error(self, decoded: Tensor, images: Tensor) -> Tensor:
        raise NotImplementedError

    def start_from(self, pixels: Tensor) -> None:
        """A look at the expert's first batch."""

    def forward(self, pixels: Tensor, noise: Tensor | None = None) -> Tensor:
        """Each image's error: at the code that the noise picks, or else at the posterior mean."""
        images = self.prepared(pixels)
        posterior = Gaussian(self.encoder(images).float())
        codes = posterior.mean if noise is None else posterior.at(noise)
        squared_error = self.squared_error(self.decoder(codes).float(), images)
        return squared_error + self.kl_weight * posterior.divergence()

    def score(self, pixels: Tensor) -> Tensor:
        """The error by which experts are grown and chosen."""
        return self(pixels)


class DenseVAE(VAE):
    kl_weight = 0.1

    def __init__(self, channels: int, size: int) -> None:
        inputs = channels * size**2
        latent = min(max(inputs // 16, 8), 200)
        super().__init__(perceptron(inputs, 2 * latent), latent, perceptron(latent, inputs))

    def prepared(self, pixels: Tensor) -> Tensor:
        return pixels.flatten(1) / 255

    def squared_error(self, decoded: Tensor, images: Tensor) -> Tensor:
        return (decoded.sigmoid() - images).square().sum(dim=1)

    def start_from(self, pixels: Tensor) -> None:
        """Make the untrained output these images' mean, which spares hundreds of steps."""
        mean_image = self.prepared(pixels).mean(dim=0)
        self.decoder[-1].bias = nn.Parameter(mean_image.logit(eps=0.02))


class ConvolutionalVAE(VAE):
    """One strided convolution onto a grid, then a dense code, and back.

    A deeper one learns what all photographs share, and so tells the experts apart worse.
    """

    kl_weight = 0.15
    GRID = 8
    CONTRAST = 4  # brings a photograph's pixels to about unit variance

    def __init__(self, channels: int, size: int, width: int = 24, latent: int = 128) -> None:
        inputs, cells = channels * math.ceil(size / self.GRID) ** 2, self.GRID**2
        encoder = nn.Sequential(
            Dense(inputs, width), nn.SiLU(), nn.Flatten(), Dense(cells * width, 2 * latent)
        )
        decoder = nn.Sequential(
            Dense(latent, cells * width),
            nn.SiLU(),
            nn.Unflatten(1, (cells, width)),
            Dense(width, inputs),
        )
        super().__init__(encoder, latent, decoder)

    def prepared(self, pixels: Tensor) -> Tensor:
        patches = in_patches(pixels, self.GRID).to(torch.float32, copy=True)
        return patches.mul_(self.CONTRAST / 255).sub_(self.CONTRAST / 2)

    def squared_error(self, decoded: Tensor, images: Tensor) -> Tensor:
        return F.mse_loss(decoded, images, reduction="none").sum(dim=(1, 2)) / self.CONTRAST**2

    def score(self, pixels: Tensor) -> Tensor:
        """It learns mirror images too, and the mean of both is the steadier."""
        return (self(pixels) + self(pixels.flip(-1))) / 2


def perceptron(inputs: int, outputs: int, width: int = 200) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.SiLU(),
        nn.Linear(width, width),
        nn.SiLU(),
        nn.Linear(width, outputs),
    )
