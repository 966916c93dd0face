import torch
from torch import Tensor

from budwood.learners.base import Needs, Setting
from budwood.learners.finetune import Finetune
from budwood.learners.parts.reservoir import Reservoir


class ExperienceReplay(Finetune):
    """Joins each batch with a draw from a reservoir of past images (Chaudhry et al., 2019)."""

    needs = Needs(stored_images=True)

    def __init__(self, setting: Setting, *, replay_size: int = 10) -> None:
        super().__init__(setting)
        self.replay_size = replay_size
        self.memory = Reservoir(setting, self.generator)

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        old_pixels, old_targets = self.memory.draw(self.replay_size)
        super().step(torch.cat([pixels, old_pixels]), torch.cat([targets, old_targets]))
        self.memory.add(pixels, targets)

    @property
    def stored_bytes(self) -> int:
        return super().stored_bytes + self.memory.nbytes
