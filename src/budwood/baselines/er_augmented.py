from typing import ClassVar

import torch
from torch import Tensor

from budwood.baselines.base import Setting
from budwood.baselines.er import ExperienceReplay
from budwood.baselines.parts.augmentation import Augmentation


class AugmentedReplay(ExperienceReplay):
    """Experience replay that adds an augmented copy of what it replays (Jin et al., 2021).

    Reading: the public code lacks the transform, so it is a padded crop and an optional flip.
    """

    test_settings: ClassVar[dict[str, float]] = {"padding": 1, "steps": 2}

    def __init__(
        self,
        setting: Setting,
        *,
        replay_size: int = 10,
        steps: int = 1,
        padding: int = 4,
        flip: bool = False,
    ) -> None:
        super().__init__(setting, replay_size=replay_size, steps=steps, summed=True)
        self.augment = Augmentation(padding, flip, self.generator)

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        for _ in range(self.steps):
            old_pixels, old_targets = self.memory.draw(self.replay_size)
            with_copy = torch.cat([old_pixels, self.augment(old_pixels)])
            self.replay(pixels, targets, with_copy, old_targets.repeat(2))
        self.memory.add(pixels, targets)
