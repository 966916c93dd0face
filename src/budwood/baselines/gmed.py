"""Gradient-based memory editing (Jin et al., 2021), on top of three kinds of replay."""

from typing import ClassVar

import torch
from torch import Tensor

from budwood.baselines.base import Setting
from budwood.baselines.er import ExperienceReplay
from budwood.baselines.mir import most_interfered
from budwood.baselines.parts.augmentation import Augmentation
from budwood.baselines.parts.gradients import Lookahead


class GMED(ExperienceReplay):
    """Edits stored images so that the new batch would harm them more, and replays them.

    The edit is x ← x + α·∇ₓ[ℓ(x;θ′) − ℓ(x;θ) − β·ℓ(x;θ)], with α the stride and β the penalty.
    Only the first of a batch's steps makes one.
    Reading: ℓ is a batch mean over pixels in [0, 1], as in the code; β has the paper's sign.
    """

    def __init__(
        self,
        setting: Setting,
        *,
        replay_size: int = 10,
        steps: int = 1,
        stride: float = 0.1,
        penalty: float = 0.01,
    ) -> None:
        super().__init__(setting, replay_size=replay_size, steps=steps, summed=True)
        self.stride = stride
        self.penalty = penalty
        self.memory.pixels = self.memory.pixels.float()  # most edits are below one grey level

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        if not self.memory:
            super().step(pixels, targets)
            return
        for number in range(self.steps):
            self.replay(pixels, targets, *self.replayed(pixels, targets, edits=number == 0))
        self.memory.add(pixels.float(), targets)

    def replayed(self, pixels: Tensor, targets: Tensor, *, edits: bool) -> tuple[Tensor, Tensor]:
        if edits:
            return self.edit(self.look_ahead(pixels, targets))
        return self.memory.draw(self.replay_size)

    def look_ahead(self, pixels: Tensor, targets: Tensor) -> Lookahead:
        return Lookahead(self.classifier, pixels, targets, self.setting.learning_rate)

    def edit(self, lookahead: Lookahead) -> tuple[Tensor, Tensor]:
        """Edit a random batch in memory, and return it."""
        slots = self.memory.slots(self.replay_size)
        images, targets = self.memory.pixels[slots] / 255, self.memory.targets[slots]
        before, after = lookahead.losses(255 * images.requires_grad_(), targets)
        (ascent,) = torch.autograd.grad((after - before - self.penalty * before).mean(), images)
        self.memory.pixels[slots] += 255 * self.stride * ascent
        return self.memory.pixels[slots], targets


class AugmentedGMED(GMED):
    """Replays the edited batch with an augmented copy of it."""

    test_settings: ClassVar[dict[str, float]] = {"padding": 1}

    def __init__(
        self,
        setting: Setting,
        *,
        replay_size: int = 10,
        steps: int = 1,
        stride: float = 0.1,
        penalty: float = 0.01,
        padding: int = 4,
        flip: bool = False,
    ) -> None:
        super().__init__(
            setting, replay_size=replay_size, steps=steps, stride=stride, penalty=penalty
        )
        self.augment = Augmentation(padding, flip, self.generator)

    def replayed(self, pixels: Tensor, targets: Tensor, *, edits: bool) -> tuple[Tensor, Tensor]:
        old_pixels, old_targets = super().replayed(pixels, targets, edits=edits)
        return torch.cat([old_pixels, self.augment(old_pixels)]), old_targets.repeat(2)


class MIRGMED(GMED):
    """Replays MIR's choice, and edits a separate random batch."""

    def __init__(
        self,
        setting: Setting,
        *,
        replay_size: int = 10,
        steps: int = 1,
        stride: float = 0.1,
        penalty: float = 0.01,
        candidates: int = 50,
    ) -> None:
        super().__init__(
            setting, replay_size=replay_size, steps=steps, stride=stride, penalty=penalty
        )
        self.candidates = candidates

    def replayed(self, pixels: Tensor, targets: Tensor, *, edits: bool) -> tuple[Tensor, Tensor]:
        lookahead = self.look_ahead(pixels, targets)
        chosen = most_interfered(lookahead, *self.memory.draw(self.candidates), self.replay_size)
        if edits:
            self.edit(lookahead)
        return chosen
