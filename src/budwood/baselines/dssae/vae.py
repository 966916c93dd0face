"""An expert's autoencoder V. Its error on an image says how unfamiliar the image is."""

import math
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from budwood.baselines.parts.latent import Gaussian


class VAE(nn.Module):
    """Takes pixels from 0 to 255. The error is the squared error over [0, 1], plus a KL term."""

    # At full weight the code carries so little that reconstructions blur and routing suffers.
    kl_weight: ClassVar[float]

    def __init__(self, encoder: nn.Sequential, latent: int, decoder: nn.Sequential) -> None:
        super().__init__()
        self.encoder, self.latent, self.decoder = encoder, latent, decoder

    def encode(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, codes: Tensor) -> Tensor:
        raise NotImplementedError

    def start_from(self, pixels: Tensor) -> None:
        """A look at the expert's first batch."""

    def forward(self, pixels: Tensor, noise: Tensor | None = None) -> Tensor:
        """Each image's error: at the code that the noise picks, or else at the posterior mean."""
        images = pixels / 255
        posterior = Gaussian(self.encode(images).float())
        codes = posterior.mean if noise is None else posterior.at(noise)
        squared_error = (self.decode(codes).float() - images.flatten(1)).square().sum(dim=1)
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

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(images.flatten(1))

    def decode(self, codes: Tensor) -> Tensor:
        return self.decoder(codes).sigmoid()

    def start_from(self, pixels: Tensor) -> None:
        """Make the untrained output these images' mean, which spares hundreds of steps."""
        mean_image = (pixels.flatten(1) / 255).mean(dim=0)
        self.decoder[-1].bias = nn.Parameter(mean_image.logit(eps=0.02))


class ConvolutionalVAE(VAE):
    """One strided convolution onto a grid, then a dense code, and back.

    A deeper one learns what all photographs share, and so tells the experts apart worse.
    """

    kl_weight = 0.15
    GRID = 8
    CONTRAST = 4  # brings a photograph's pixels to about unit variance

    def __init__(self, channels: int, size: int, width: int = 24, latent: int = 128) -> None:
        patch, grid = math.ceil(size / self.GRID), (width, self.GRID, self.GRID)
        encoder = nn.Sequential(
            nn.Conv2d(channels, width, patch, stride=patch),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(math.prod(grid), 2 * latent),
        )
        decoder = nn.Sequential(
            nn.Linear(latent, math.prod(grid)),
            nn.SiLU(),
            nn.Unflatten(1, grid),
            nn.Conv2d(width, channels * patch**2, 1),
            nn.PixelShuffle(patch),
        )
        super().__init__(encoder, latent, decoder)
        self.size, self.overhang = size, patch * self.GRID - size

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(F.pad(self.CONTRAST * (images - 0.5), (0, self.overhang) * 2))

    def decode(self, codes: Tensor) -> Tensor:
        images = self.decoder(codes)[..., : self.size, : self.size]
        return images.flatten(1).float() / self.CONTRAST + 0.5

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
