from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.baselines.base import Needs, Setting
from budwood.baselines.built_in import Stepwise
from budwood.baselines.cn_dpm.columns import linked
from budwood.baselines.cn_dpm.expert import Autoencoder, Expert
from budwood.baselines.parts.memories import Pile
from budwood.baselines.parts.modules import bytes_of, weights_from

TEMPERATURE = 0.01  # of the classifiers, for responsibilities only


class CNDPM(Stepwise):
    """Experts share out the stream, and what none explains is saved up to train a new one.

    Readings: classes are not known ahead, so an expert gives no probability to those that came
    after it; predictions use the posterior mean; a stream too short for one sleep ends with one.
    """

    needs = Needs(stored_images=True)
    test_settings: ClassVar[dict[str, float]] = {
        "short_memory": 20,
        "autoencoder_steps": 5,
        "classifier_steps": 20,
        "batch_size": 10,
        "draws": 1,
        "classifier_rate": 3e-3,
    }

    def __init__(
        self,
        setting: Setting,
        *,
        log_alpha: float = -400.0,
        short_memory: int = 500,
        autoencoder_steps: int = 8000,
        classifier_steps: int = 2000,
        batch_size: int = 50,
        latent: int = 16,
        draws: int = 16,
        autoencoder_rate: float = 4e-4,
        classifier_rate: float = 1e-4,
        rate_after_sleep: float = 1.0,
        least_usage: float = 0.1,
    ) -> None:
        super().__init__(setting)
        self.log_alpha = log_alpha
        self.short_memory = short_memory
        self.autoencoder_steps = autoencoder_steps
        self.classifier_steps = classifier_steps
        self.batch_size = batch_size
        self.latent = latent
        self.draws = draws
        self.rates = (autoencoder_rate, classifier_rate)
        self.rate_after_sleep = rate_after_sleep
        self.least_usage = least_usage  # of responsibility for a batch, to take a step on it
        with weights_from(self.generator):
            self.untrained = Autoencoder(setting, 0, latent).to(setting.device)
        self.experts: list[Expert] = []
        self.counts = torch.zeros(0, device=setting.device)  # accumulated responsibility
        self.memory = Pile()

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        if self.experts:
            novel = self.wake(pixels / 255, targets)
            pixels, targets = pixels[novel], targets[novel]
        if len(pixels):
            self.memory.add(pixels, targets)
        if len(self.memory) >= self.short_memory:
            self.sleep(*self.memory.drain())

    def wake(self, images: Tensor, targets: Tensor) -> Tensor:
        """Train each expert by its responsibility. Returns which images an untrained one wins."""
        bounds, logits = self.bounds(images, self.draws), self.logits(images)
        with torch.no_grad():
            chilled = (torch.stack(logits) / TEMPERATURE).log_softmax(dim=2)
            joint = self.log_weights(bounds) + chilled[:, torch.arange(len(targets)), targets]
            (features,) = linked([self.untrained.column], images)
            untrained = self.untrained.loss(features, images, self.generator, self.draws)
            novel = self.log_alpha - untrained > joint.amax(dim=0)
            responsibilities = joint.softmax(dim=0).masked_fill(novel, 0)
        self.counts += responsibilities.sum(dim=1)
        for k, shares in enumerate(responsibilities):
            if shares.sum() > self.least_usage:
                rows = shares > 0
                errors = F.cross_entropy(logits[k][rows], targets[rows], reduction="none")
                self.experts[k].descend(shares[rows] @ (bounds[k][rows] + errors))
        return novel

    def sleep(self, pixels: Tensor, targets: Tensor) -> None:
        with weights_from(self.generator):
            new = Expert(
                self.setting, len(self.experts), len(self.classes), self.latent, self.rates
            )
        self.experts.append(new)
        self.counts = F.pad(self.counts, (0, 1), value=len(pixels))
        for _ in range(self.autoencoder_steps):
            images = pixels[self.draw_rows(len(pixels), self.batch_size)] / 255
            features = self.encode(images)[-1]
            new.descend(new.autoencoder.loss(features, images, self.generator, self.draws).mean())
        for _ in range(self.classifier_steps):
            rows = self.draw_rows(len(pixels), self.batch_size)
            new.descend(F.cross_entropy(self.logits(pixels[rows] / 255)[-1], targets[rows]))
        new.scale_rates(self.rate_after_sleep)

    def finish(self) -> None:
        if self.memory and not self.experts:
            self.sleep(*self.memory.drain())

    def scores(self, pixels: Tensor) -> Tensor:
        """log Σ N·p(x)·p(y|x). Before the first sleep, every image gets the first class."""
        if not self.experts:
            return torch.zeros(len(pixels), 1)
        weights = self.log_weights(self.bounds(pixels / 255, draws=0))
        classes = torch.stack(self.logits(pixels / 255)).log_softmax(dim=2)
        return (weights[..., None] + classes).logsumexp(dim=0)

    def log_weights(self, bounds: list[Tensor]) -> Tensor:
        """log N·p(x), shaped (experts, images)."""
        return self.counts.log()[:, None] - torch.stack(bounds)

    def encode(self, images: Tensor) -> list[Tensor]:
        return linked((expert.autoencoder.column for expert in self.experts), images)

    def bounds(self, images: Tensor, draws: int) -> list[Tensor]:
        return [
            expert.autoencoder.loss(features, images, self.generator, draws)
            for expert, features in zip(self.experts, self.encode(images), strict=True)
        ]

    def logits(self, images: Tensor) -> list[Tensor]:
        tops = linked((expert.column for expert in self.experts), images)
        return [
            expert.logits(features, len(self.classes))
            for expert, features in zip(self.experts, tops, strict=True)
        ]

    @property
    def expert_count(self) -> int:
        return len(self.experts)

    @property
    def stored_bytes(self) -> int:
        networks = sum(map(bytes_of, [self.untrained, *self.experts]))
        return networks + self.counts.nbytes + self.memory.nbytes
