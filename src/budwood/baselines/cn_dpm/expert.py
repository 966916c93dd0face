import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.baselines.base import Setting
from budwood.baselines.cn_dpm import columns
from budwood.baselines.parts.latent import Gaussian

CLIP = 0.5


class Autoencoder(nn.Module):
    """An expert's p(x): a VAE whose output is Gaussian with unit variance."""

    def __init__(self, setting: Setting, position: int, latent: int) -> None:
        super().__init__()
        dense = setting.network == "mlp"
        self.column = (columns.mlp_column if dense else columns.cnn_column)(setting, position)
        self.posterior = nn.Linear(self.column.features, 2 * latent)
        self.decoder = (columns.mlp_decoder if dense else columns.cnn_decoder)(setting, latent)

    def loss(
        self, features: Tensor, images: Tensor, generator: torch.Generator, draws: int
    ) -> Tensor:
        """A bound on each image's −log p(x), less a constant. No draws means the posterior mean."""
        posterior = Gaussian(self.posterior(features))
        codes = posterior.sample(generator, draws) if draws else posterior.mean[None]
        outputs = self.decoder(codes.flatten(0, 1)).sigmoid().unflatten(0, codes.shape[:2])
        errors = F.mse_loss(outputs, images.flatten(1).expand_as(outputs), reduction="none")
        return errors.sum(dim=2).mean(dim=0) / 2 + posterior.divergence()


class Expert(nn.Module):
    """An autoencoder, a classifier over the classes known at its birth, and their optimiser."""

    def __init__(
        self, setting: Setting, position: int, classes: int, latent: int, rates: tuple[float, float]
    ) -> None:
        super().__init__()
        dense = setting.network == "mlp"
        self.autoencoder = Autoencoder(setting, position, latent)
        self.column = (columns.mlp_column if dense else columns.resnet_column)(setting, position)
        self.head = nn.Linear(self.column.features, classes)
        self.to(setting.device)
        groups = [
            {"params": self.autoencoder.parameters(), "lr": rates[0]},
            {"params": [*self.column.parameters(), *self.head.parameters()], "lr": rates[1]},
        ]
        self.optimiser = torch.optim.Adam(groups, fused=True)

    def logits(self, features: Tensor, classes: int) -> Tensor:
        """A class that came after this expert is impossible under it."""
        return F.pad(self.head(features), (0, classes - self.head.out_features), value=-torch.inf)

    def descend(self, loss: Tensor) -> None:
        loss.backward()
        nn.utils.clip_grad_value_(self.parameters(), CLIP)
        self.optimiser.step()
        self.optimiser.zero_grad()

    def scale_rates(self, factor: float) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] *= factor
