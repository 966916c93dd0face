import copy
import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.baselines.base import Needs, Setting
from budwood.baselines.built_in import Stepwise
from budwood.baselines.parts.classifier import Classifier
from budwood.baselines.parts.latent import Gaussian, bernoulli_error
from budwood.baselines.parts.memories import Pile, joined
from budwood.baselines.parts.modules import bytes_of, weights_from
from budwood.baselines.parts.networks import perceptron

KERNEL_WIDTH = 10
MOST_COMPONENTS = 30


class Component(nn.Module):
    def __init__(self, setting: Setting, width: int, latent: int) -> None:
        super().__init__()
        inputs = math.prod(setting.image_shape)
        self.encoder = perceptron(inputs, width, width, 2 * latent)
        self.decoder = perceptron(latent, width, width, inputs)
        self.classifier = Classifier.of_protocol(setting)

    def encode(self, pixels: Tensor) -> Gaussian:
        return Gaussian(self.encoder(pixels.flatten(1) / 255))

    def loss(self, pixels: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Each image's negative bound: sampled with a generator, else at the posterior mean."""
        posterior = self.encode(pixels)
        code = posterior.mean if generator is None else posterior.sample(generator)
        return bernoulli_error(self.decoder(code), pixels.flatten(1) / 255) + posterior.divergence()


class DynamicOCM(Stepwise):
    """VAEs trained on two memories, and a new one when their loss jumps (Ye and Bors, 2022).

    Readings: each component has a classifier, and an image goes to the one with the best bound.
    A few steps at a higher rate replace the code's 100 epochs on the memories for every batch.
    VAEs trained so lightly react less to new data, so the shift is 3, not 10, and is taken for each
    component before the mean. A component starts as a copy of the last, instead of sharing layers.
    """

    needs = Needs(stored_images=True)
    test_settings: ClassVar[dict[str, float]] = {"steps": 2, "batch_size": 20, "width": 32}

    def __init__(
        self,
        setting: Setting,
        *,
        steps: int = 3,
        batch_size: int = 64,
        short_memory: int = 512,
        most_moved: int = 14,
        similarity: float = 0.35,
        loss_shift: float = 3.0,
        width: int = 200,
        latent: int = 50,
    ) -> None:
        super().__init__(setting)
        self.steps = steps
        self.batch_size = batch_size
        self.short_memory = short_memory
        self.most_moved = most_moved
        self.similarity = similarity
        self.loss_shift = loss_shift
        self.short, self.long = Pile(), Pile(limit=setting.memory_size)
        self.last_losses = torch.zeros(0)  # by component
        self.components: list[Component] = []
        with weights_from(self.generator):
            self.start(Component(setting, width, latent).to(setting.device))

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        self.short.add(pixels, targets)
        if not self.long:
            self.long.add(pixels, targets)
        pixels, targets = joined([*self.short.batches, *self.long.batches])
        self.train(self.components[-1], pixels, targets)
        if len(self.short) >= self.short_memory:
            self.promote(*self.short.drain())
            if self.loss_has_shifted(pixels) and len(self.components) < MOST_COMPONENTS:
                self.start(copy.deepcopy(self.components[-1]))
                self.long.drain()

    def start(self, component: Component) -> None:
        self.components.append(component)
        weights = [*component.encoder.parameters(), *component.decoder.parameters()]
        self.optimiser = torch.optim.Adam(weights, 1e-3, fused=True)

    def train(self, component: Component, pixels: Tensor, targets: Tensor) -> None:
        component.classifier.head.grow_to(len(self.classes), self.generator)
        for _ in range(self.steps):
            rows = self.draw_rows(len(pixels), self.batch_size)
            component.loss(pixels[rows], self.generator).mean().backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
            loss = F.cross_entropy(component.classifier(pixels[rows]), targets[rows])
            component.classifier.descend(loss, self.setting.learning_rate)

    @torch.no_grad()
    def promote(self, pixels: Tensor, targets: Tensor) -> None:
        """Move to the long memory the images most like it, as the code does."""
        short, long = (
            torch.cat([component.encode(images).mean for component in self.components], dim=1)
            for images in (pixels, self.long.contents()[0])
        )
        similarity = (-torch.cdist(short, long) / (KERNEL_WIDTH * math.sqrt(2))).exp().mean(dim=1)
        best = similarity.argsort(descending=True)[: self.most_moved]
        moved = best[similarity[best] > self.similarity]
        self.long.add(pixels[moved], targets[moved])

    @torch.no_grad()
    def loss_has_shifted(self, pixels: Tensor) -> bool:
        """A component's first check only records its loss, as there is none to compare."""
        before, self.last_losses = self.last_losses, self.losses(pixels).mean(dim=0)
        if len(before) < len(self.components):
            return False
        return bool((self.last_losses - before).abs().mean() > self.loss_shift)

    def losses(self, pixels: Tensor) -> Tensor:
        return torch.stack([component.loss(pixels) for component in self.components], dim=1)

    def scores(self, pixels: Tensor) -> Tensor:
        chosen = self.losses(pixels).argmin(dim=1)
        scores = torch.full((len(pixels), len(self.classes)), -torch.inf, device=pixels.device)
        for index in chosen.unique().tolist():
            logits = self.components[index].classifier.logits(pixels[chosen == index])
            scores[chosen == index, : logits.shape[1]] = logits
        return scores

    @property
    def expert_count(self) -> int:
        return len(self.components)

    @property
    def stored_bytes(self) -> int:
        return sum(map(bytes_of, self.components)) + self.short.nbytes + self.long.nbytes
