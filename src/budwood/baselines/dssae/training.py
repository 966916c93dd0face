from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.baselines.dssae.buffer import Buffer
from budwood.baselines.dssae.expert import Expert

DRAW_SIZE = 32
CLASSIFIER_RATE = 1e-3
AUTOENCODER_RATE = 2e-3


class Training:
    """What the newest expert has and a frozen one does not: a buffer and an optimiser."""

    def __init__(self, expert: Expert, buffer: Buffer, generator: torch.Generator) -> None:
        self.expert = expert
        self.buffer = buffer
        self.generator = generator
        groups = [
            {"params": expert.classifier.parameters(), "lr": CLASSIFIER_RATE},
            {"params": expert.autoencoder.parameters(), "lr": AUTOENCODER_RATE},
        ]
        self.optimiser = torch.optim.Adam(groups, fused=True)

    def train(self, steps: int) -> None:
        """Cross-entropy for the classifier (Eq. 8), reconstruction for the autoencoder (Eq. 7)."""
        self._follow_head()
        for _ in range(steps):
            rows = torch.randint(self.buffer.size, (DRAW_SIZE,), generator=self.generator)
            pixels, targets, held_out, _errors = self.buffer.rows(rows)
            classification = F.cross_entropy(self.expert.classifier(pixels), targets)
            reconstruction = (self.expert.autoencoder(pixels, self.generator) * ~held_out).mean()
            (classification + reconstruction).backward()
            self.optimiser.step()
            self.optimiser.zero_grad()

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
    def resume(
        cls, expert: Expert, tensors: dict[str, Tensor], generator: torch.Generator
    ) -> "Training":
        buffer = Buffer(*(tensors[f"buffer.{name}"] for name in Buffer._fields))
        training = cls(expert, buffer, generator)
        for key, value in tensors.items():
            if key.startswith("adam."):
                name, _, moment = key.removeprefix("adam.").rpartition(".")
                training.optimiser.state[expert.get_parameter(name)][moment] = value
        return training

    def _follow_head(self) -> None:
        """A head whose classes changed has new parameters, and Adam starts afresh on them."""
        self.optimiser.param_groups[0]["params"] = list(self.expert.classifier.parameters())
        for replaced in self.optimiser.state.keys() - set(self.expert.parameters()):
            del self.optimiser.state[replaced]
