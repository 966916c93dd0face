"""Experience replay, plain and augmented."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.baselines.base import Needs, Setting
from budwood.baselines.finetune import Finetune
from budwood.baselines.parts.augmentation import Augmentation
from budwood.baselines.parts.memories import Reservoir


class ExperienceReplay(Finetune):
    """Joins each batch with a draw from a reservoir of past images (Chaudhry et al., 2019).

    The loss is one mean over both, as in CoPE's code. With `summed` it is the new images' mean
    plus the replayed images' mean, as in GMED's, which makes a step twice as long.
    """

    needs = Needs(stored_images=True)

    def __init__(
        self, setting: Setting, *, replay_size: int = 10, steps: int = 1, summed: bool = False
    ) -> None:
        super().__init__(setting, steps=steps)
        self.replay_size = replay_size
        self.summed = summed
        self.memory = Reservoir(setting, self.generator)

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        for _ in range(self.steps):
            self.replay(pixels, targets, *self.memory.draw(self.replay_size))
        self.memory.add(pixels, targets)

    def replay(
        self, pixels: Tensor, targets: Tensor, old_pixels: Tensor, old_targets: Tensor
    ) -> None:
        """One step on new and old images, which BatchNorm sees as one batch."""
        logits = self.classifier(torch.cat([pixels, old_pixels]))
        if self.summed and len(old_pixels):
            new, old = logits.split([len(pixels), len(old_pixels)])
            loss = F.cross_entropy(new, targets) + F.cross_entropy(old, old_targets)
        else:
            loss = F.cross_entropy(logits, torch.cat([targets, old_targets]))
        self.classifier.descend(loss, self.setting.learning_rate)

    @property
    def stored_bytes(self) -> int:
        return super().stored_bytes + self.memory.nbytes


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
