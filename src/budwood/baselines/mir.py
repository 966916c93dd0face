import torch
from torch import Tensor

from budwood.baselines.base import Setting
from budwood.baselines.er import ExperienceReplay
from budwood.baselines.parts.gradients import Lookahead


class MIR(ExperienceReplay):
    """Replays the stored images that the new batch would harm most (Aljundi et al., 2019).

    Candidates come from the whole memory, since leaving out the current task would need its id.
    """

    def __init__(
        self, setting: Setting, *, replay_size: int = 10, steps: int = 1, candidates: int = 50
    ) -> None:
        super().__init__(setting, replay_size=replay_size, steps=steps, summed=True)
        self.candidates = candidates

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        if not self.memory:
            super().step(pixels, targets)
            return
        for _ in range(self.steps):
            lookahead = Lookahead(self.classifier, pixels, targets, self.setting.learning_rate)
            candidates = self.memory.draw(self.candidates)
            self.replay(pixels, targets, *most_interfered(lookahead, *candidates, self.replay_size))
        self.memory.add(pixels, targets)


@torch.no_grad()
def most_interfered(
    lookahead: Lookahead, pixels: Tensor, targets: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    before, after = lookahead.losses(pixels, targets)
    worst = (after - before).argsort(descending=True)[:count]
    return pixels[worst], targets[worst]
