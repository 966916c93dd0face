import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.baselines.base import Setting
from budwood.baselines.er import ExperienceReplay


class ERACE(ExperienceReplay):
    """Replay in which new images push no other known class down (Caccia et al., 2022)."""

    def __init__(self, setting: Setting, *, replay_size: int = 10, steps: int = 1) -> None:
        super().__init__(setting, replay_size=replay_size, steps=steps)

    def replay(
        self, pixels: Tensor, targets: Tensor, old_pixels: Tensor, old_targets: Tensor
    ) -> None:
        logits = self.classifier(pixels)
        outputs = torch.arange(logits.shape[1], device=logits.device)
        absent = (outputs < len(self.classes)) & ~torch.isin(outputs, targets)
        loss = F.cross_entropy(logits.masked_fill(absent, -torch.inf), targets)
        if len(old_pixels):
            loss = loss + F.cross_entropy(self.classifier(old_pixels), old_targets)
        self.classifier.descend(loss, self.setting.learning_rate)
