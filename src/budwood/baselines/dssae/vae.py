import torch
from torch import Tensor, nn

from budwood.baselines.parts.latent import Gaussian

# At full weight the code carries so little that reconstructions blur and routing suffers.
KL_WEIGHT = 0.1


def perceptron(inputs: int, outputs: int, width: int = 200) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.SiLU(),
        nn.Linear(width, width),
        nn.SiLU(),
        nn.Linear(width, outputs),
    )


class VAE(nn.Module):
    """An expert's autoencoder V. Its error on an image says how unfamiliar the image is."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        latent = min(max(inputs // 16, 8), 200)
        self.encoder = perceptron(inputs, 2 * latent)
        self.decoder = perceptron(latent, inputs)

    def start_from(self, pixels: Tensor) -> None:
        """Make the untrained output these images' mean, which spares hundreds of steps."""
        mean_image = (pixels.flatten(1) / 255).mean(dim=0)
        self.decoder[-1].bias = nn.Parameter(mean_image.logit(eps=0.02))

    def forward(self, pixels: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Each image's squared error plus KL term: sampled with a generator, else at the mean."""
        image = pixels.flatten(1) / 255
        posterior = Gaussian(self.encoder(image))
        code = posterior.mean if generator is None else posterior.sample(generator)
        squared_error = (self.decoder(code).sigmoid() - image).square().sum(dim=1)
        return squared_error + KL_WEIGHT * posterior.divergence()
