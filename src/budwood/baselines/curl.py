import copy
import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.backbones.linear import linear
from budwood.baselines.base import Needs, Setting
from budwood.baselines.built_in import TaskByTask
from budwood.baselines.parts.latent import Gaussian, bernoulli_error
from budwood.baselines.parts.modules import bytes_of, weights_from
from budwood.baselines.parts.networks import perceptron


class MixtureVAE(nn.Module):
    """A shared encoder and decoder around one latent Gaussian for each component y."""

    def __init__(self, inputs: int, width: int, latent: int) -> None:
        super().__init__()
        self.encoder = perceptron(inputs, width, width).append(nn.ReLU())
        self.decoder = perceptron(latent, width, width, inputs)
        self.heads = nn.Parameter(torch.zeros(0, 1 + 2 * latent, width))  # q(y|x), then q(z|x,y)
        self.biases = nn.Parameter(torch.zeros(0, 1 + 2 * latent))
        self.priors = nn.Parameter(torch.zeros(0, 2 * latent))  # p(z|y)

    def add_component(self) -> None:
        _, outputs, width = self.heads.shape
        head, prior = nn.Linear(width, outputs), 0.3 * torch.randn(outputs - 1)
        for name, row in (("heads", head.weight), ("biases", head.bias), ("priors", prior)):
            rows = self.get_parameter(name)
            setattr(self, name, nn.Parameter(torch.cat([rows, row[None].to(rows)])))

    def read(self, images: Tensor) -> Tensor:
        """Every component's head, shaped (images, components, outputs)."""
        outputs = linear(self.encoder(images), self.heads.flatten(0, 1), self.biases.flatten())
        return outputs.unflatten(1, self.biases.shape)

    def loss(self, images: Tensor, targets: Tensor, generator: torch.Generator) -> Tensor:
        """The supervised bound: −log p(x|z) + KL(q(z|x,y) ‖ p(z|y)) − log q(y|x)."""
        outputs = self.read(images)
        posterior = Gaussian(outputs[torch.arange(len(images)), targets, 1:])
        error = bernoulli_error(self.decoder(posterior.sample(generator)), images)
        divergence = posterior.divergence(Gaussian(self.priors[targets]))
        return (error + divergence).mean() + F.cross_entropy(outputs[..., 0], targets)

    @torch.no_grad()
    def generate(self, targets: Tensor, generator: torch.Generator) -> Tensor:
        return self.decoder(Gaussian(self.priors[targets]).sample(generator)).sigmoid()


class CURL(TaskByTask):
    """A mixture VAE that rehearses on what its snapshot generates (Rao et al., 2019).

    This is the supervised form behind the Split MNIST figure: a component for each label, and no
    expansion. It is not single-pass. It holds a task's images, learns them when the task ends and
    takes its snapshot there, so it needs boundaries. Reading: grey levels are not binarised.
    """

    needs = Needs(boundaries=True, stored_images=True)
    test_settings: ClassVar[dict[str, float]] = {
        "task_steps": 80,
        "batch_size": 32,
        "learning_rate": 3e-3,
        "width": 64,
        "latent": 4,
    }

    def __init__(
        self,
        setting: Setting,
        *,
        task_steps: int = 20_000,
        batch_size: int = 100,
        learning_rate: float = 1e-3,
        width: int = 400,
        latent: int = 32,
    ) -> None:
        super().__init__(setting)
        self.task_steps = task_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        with weights_from(self.generator):
            self.vae = MixtureVAE(math.prod(setting.image_shape), width, latent).to(setting.device)
        self.counts = torch.zeros(0)  # of the past tasks' images, by class

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        super().step(pixels, targets)
        while len(self.vae.priors) < len(self.classes):
            with weights_from(self.generator):
                self.vae.add_component()

    def learn_task(self, pixels: Tensor, targets: Tensor) -> None:
        snapshot = copy.deepcopy(self.vae)
        optimiser = torch.optim.Adam(self.vae.parameters(), self.learning_rate, fused=True)
        for step in range(self.task_steps):
            if step % 2 and len(self.counts):
                old = self.counts.multinomial(self.batch_size, True, generator=self.generator)
                batch = snapshot.generate(old, self.generator), old.to(targets.device)
            else:
                rows = self.draw_rows(len(pixels), self.batch_size)
                batch = pixels[rows].flatten(1) / 255, targets[rows]
            self.vae.loss(*batch, self.generator).backward()
            optimiser.step()
            optimiser.zero_grad()
        self.counts = F.pad(self.counts, (0, len(self.classes) - len(self.counts)))
        self.counts += targets.bincount(minlength=len(self.classes)).cpu()

    def scores(self, pixels: Tensor) -> Tensor:
        return self.vae.read(pixels.flatten(1) / 255)[..., 0]

    @property
    def stored_bytes(self) -> int:
        return bytes_of(self.vae) + self.counts.nbytes + self.task.nbytes
