from copy import deepcopy

import torch.nn.functional as F
from torch import Tensor

from budwood.baselines.base import Needs, Setting
from budwood.baselines.finetune import Finetune
from budwood.baselines.parts.classifier import Classifier
from budwood.baselines.parts.modules import bytes_of


class LwF(Finetune):
    """On new images, keeps the old classes' outputs as they were (Li and Hoiem, 2016)."""

    needs = Needs(boundaries=True)

    def __init__(self, setting: Setting, *, strength: float = 1, temperature: float = 2) -> None:
        super().__init__(setting)
        self.strength, self.temperature = strength, temperature
        self.teacher: Classifier | None = None
        self.old_classes = 0

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        logits = self.classifier(pixels)[:, : len(self.classes)]
        loss = F.cross_entropy(logits, targets)
        if self.teacher is not None:
            recorded = self.teacher.logits(pixels)[:, : self.old_classes] / self.temperature
            current = logits[:, : self.old_classes] / self.temperature
            loss = loss + self.strength * F.cross_entropy(current, recorded.softmax(dim=1))
        self.classifier.descend(loss, self.setting.learning_rate)

    def end_task(self) -> None:
        self.teacher, self.old_classes = deepcopy(self.classifier), len(self.classes)

    @property
    def stored_bytes(self) -> int:
        return super().stored_bytes + (bytes_of(self.teacher) if self.teacher else 0)
