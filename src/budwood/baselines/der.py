from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.baselines.base import Setting
from budwood.baselines.er import ExperienceReplay


class DERPlusPlus(ExperienceReplay):
    """Replays the logits that stored images once got, and their labels (Buzzega et al., 2020)."""

    test_settings: ClassVar[dict[str, float]] = {"alpha": 0.1}

    def __init__(
        self, setting: Setting, *, replay_size: int = 10, alpha: float = 1, beta: float = 0.5
    ) -> None:
        super().__init__(setting, replay_size=replay_size)
        self.alpha, self.beta = alpha, beta
        # By slot. An output that the head gained later is NaN.
        self.logits = torch.zeros(setting.memory_size, 0, device=setting.device)

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        logits = self.classifier(pixels)
        if gained := logits.shape[1] - self.logits.shape[1]:
            self.logits = F.pad(self.logits, (0, gained), value=torch.nan)
        loss = F.cross_entropy(logits, targets)
        if self.memory:
            slots = self.memory.slots(self.replay_size)
            now, then = self.classifier(self.memory.pixels[slots]), self.logits[slots]
            loss = loss + self.alpha * F.mse_loss(now[~then.isnan()], then[~then.isnan()])
            old_pixels, old_targets = self.memory.draw(self.replay_size)
            loss = loss + self.beta * F.cross_entropy(self.classifier(old_pixels), old_targets)
        self.classifier.descend(loss, self.setting.learning_rate)
        for slot, row in self.memory.add(pixels, targets).items():
            self.logits[slot] = logits[row].detach()

    @property
    def stored_bytes(self) -> int:
        return super().stored_bytes + self.logits[: len(self.memory)].nbytes
