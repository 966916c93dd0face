"""What the newest expert has and a frozen one does not: a buffer and an optimiser."""

from collections.abc import Sequence
from typing import ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.backbones import mixed_precision
from budwood.baselines.dssae.buffer import Buffer
from budwood.baselines.dssae.expert import Expert
from budwood.baselines.parts.augmentation import Augmentation
from budwood.baselines.parts.backward import Backward

RATES = 1e-3, 2e-3  # the classifier's and the autoencoder's


class Training:
    draw_size: ClassVar[int] = 32

    def __init__(self, expert: Expert, buffer: Buffer, generator: torch.Generator) -> None:
        self.expert = expert
        self.buffer = buffer
        self.generator = generator
        groups = [{"params": part.parameters()} for part in (expert.classifier, expert.autoencoder)]
        self.optimiser = torch.optim.Adam(groups, fused=True)
        self.backward = Backward(list(expert.parameters()))

    def train(self, steps: int) -> None:
        self._descend([1] * steps)

    def consolidate(self, steps: int) -> None:
        """The steps that an expert takes after its last image."""
        self.train(steps)

    def draw(self) -> tuple[Tensor, ...]:
        """The arguments of `loss`."""
        rows = torch.randint(self.buffer.size, (self.draw_size,), generator=self.generator)
        noise = torch.randn(len(rows), self.expert.autoencoder.latent, generator=self.generator)
        pixels, targets, held_out, _errors = self.buffer.rows(rows)
        return pixels, pixels, targets, held_out, noise

    def loss(
        self, pixels: Tensor, shifted: Tensor, targets: Tensor, held_out: Tensor, noise: Tensor
    ) -> Tensor:
        """Cross-entropy for the classifier (Eq. 8), reconstruction for the autoencoder (Eq. 7)."""
        classification = F.cross_entropy(self.expert.classifier(shifted), targets)
        return classification + (self.expert.autoencoder(pixels, noise) * ~held_out).mean()

    def score_held_out(self) -> None:
        if self.buffer.held_out.any():
            errors = self.expert.errors(self.buffer.pixels[self.buffer.held_out])
            self.expert.held_out_errors = errors.sort().values

    def drop_class(self, row: int) -> None:
        kept = self.buffer.rows(self.buffer.targets != row)
        self.buffer = kept._replace(targets=kept.targets - (kept.targets > row).long())

    def keep_frozen(self, columns: Sequence[int]) -> None:
        self.buffer = self.buffer._replace(frozen_errors=self.buffer.frozen_errors[:, columns])

    def tensors(self) -> dict[str, Tensor]:
        tensors = {f"buffer.{name}": field for name, field in self.buffer._asdict().items()}
        for name, weight in self.expert.named_parameters():
            for moment, value in self.optimiser.state.get(weight, {}).items():
                tensors[f"adam.{name}.{moment}"] = value
        return tensors

    @classmethod
    def resume(cls, expert: Expert, tensors: dict[str, Tensor], generator: torch.Generator) -> Self:
        buffer = Buffer(*(tensors[f"buffer.{name}"] for name in Buffer._fields))
        training = cls(expert, buffer, generator)
        for key, value in tensors.items():
            if key.startswith("adam."):
                name, _, moment = key.removeprefix("adam.").rpartition(".")
                weight = expert.get_parameter(name)
                training.optimiser.state[weight][moment] = value.to(weight.device)
        return training

    def _descend(self, shares: Sequence[float]) -> None:
        """A step at each of these shares of the learning rates."""
        self._follow_head()
        for share in shares:
            for group, rate in zip(self.optimiser.param_groups, RATES, strict=True):
                group["lr"] = share * rate
            self.backward(self.loss, *self.draw())
            self.optimiser.step()
            self.optimiser.zero_grad()

    def _follow_head(self) -> None:
        """A head whose classes changed has new parameters, and Adam starts afresh on them."""
        weights = list(self.expert.parameters())
        if replaced := set(self.backward.weights) - set(weights):
            self.optimiser.param_groups[0]["params"] = list(self.expert.classifier.parameters())
            self.backward = Backward(weights)
            for weight in replaced:
                self.optimiser.state.pop(weight, None)


class PhotographTraining(Training):
    """Both networks learn mirror images too, and the classifier learns shifted ones."""

    draw_size = 64
    SHIFT = 2

    def consolidate(self, steps: int) -> None:
        """The rate falls to zero, or Adam's own noise would decide which expert an image gets."""
        self._descend([min(1, 2 - 2 * step / steps) for step in range(steps)])

    def draw(self) -> tuple[Tensor, ...]:
        pixels, _, *others = super().draw()
        pixels = Augmentation(0, True, self.generator)(pixels)
        return pixels, Augmentation(self.SHIFT, False, self.generator)(pixels), *others

    def loss(
        self, pixels: Tensor, shifted: Tensor, targets: Tensor, held_out: Tensor, noise: Tensor
    ) -> Tensor:
        with mixed_precision(pixels.device):
            return super().loss(pixels, shifted, targets, held_out, noise)
