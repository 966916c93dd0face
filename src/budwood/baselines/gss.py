from typing import ClassVar

import torch
from torch import Tensor

from budwood.baselines.base import Needs, Setting
from budwood.baselines.finetune import Finetune
from budwood.baselines.parts.gradients import gradients
from budwood.baselines.parts.memories import Reservoir
from budwood.baselines.parts.modules import evaluating

FIRST_SCORE = 0.1  # of images that arrive with nothing to be compared with


class GSS(Finetune):
    """Greedily keeps the images whose gradients differ most (Aljundi et al., 2019).

    An image's score is its gradient's largest cosine with those of some batches from memory.
    Reading: images that overflow the memory as it fills compete like a batch of their own.
    """

    needs = Needs(stored_images=True)
    test_settings: ClassVar[dict[str, float]] = {"comparisons": 2}

    def __init__(
        self, setting: Setting, *, replay_size: int = 10, steps: int = 1, comparisons: int = 10
    ) -> None:
        super().__init__(setting, steps=steps)
        self.replay_size = replay_size
        self.comparisons = comparisons
        self.memory = Reservoir(setting, self.generator)  # added to only while it has room
        self.kept_scores = torch.zeros(0)

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        for _ in range(self.steps):
            self.descend(pixels, targets)
            if self.memory:
                self.descend(*self.memory.draw(self.replay_size))
        room = self.memory.capacity - len(self.memory)
        with evaluating(self.classifier):
            if room:
                self.store(pixels[:room], targets[:room])
            if self.memory and len(pixels) > room:
                self.compete(pixels[room:], targets[room:])

    def store(self, pixels: Tensor, targets: Tensor) -> None:
        scores = torch.full((len(pixels),), FIRST_SCORE)
        if self.memory:
            scores = self.score(singly(pixels, targets), self.memory_directions())
        self.kept_scores = torch.cat([self.kept_scores, scores])
        self.memory.add(pixels, targets)

    def compete(self, pixels: Tensor, targets: Tensor) -> None:
        directions = self.memory_directions()
        if self.score([(pixels, targets)], directions) >= 0:
            return
        scores = self.score(singly(pixels, targets), directions)
        redundancy = (
            self.kept_scores - self.kept_scores.min() + 1e-9
        )  # so that equal scores can be drawn
        count = min(len(pixels), len(self.memory))
        victims = torch.multinomial(redundancy, count, generator=self.generator)
        chances = torch.rand(count, generator=self.generator)
        for row, (slot, chance) in enumerate(zip(victims, chances, strict=True)):
            if chance < (self.kept_scores[slot] + 1) / (self.kept_scores[slot] + scores[row] + 2):
                self.memory.pixels[slot], self.memory.targets[slot] = pixels[row], targets[row]
                self.kept_scores[slot] = scores[row]

    def memory_directions(self) -> Tensor:
        pixels, targets = self.memory.draw(self.comparisons * self.replay_size)
        size = self.replay_size
        return self.directions(list(zip(pixels.split(size), targets.split(size), strict=True)))

    def directions(self, batches: list[tuple[Tensor, Tensor]]) -> Tensor:
        rows = gradients(self.classifier, batches)
        return rows.div_(rows.norm(dim=1, keepdim=True).clamp(min=1e-12))

    def score(self, batches: list[tuple[Tensor, Tensor]], directions: Tensor) -> Tensor:
        return (self.directions(batches) @ directions.T).amax(dim=1).cpu()

    @property
    def stored_bytes(self) -> int:
        return super().stored_bytes + self.memory.nbytes + self.kept_scores.nbytes


def singly(pixels: Tensor, targets: Tensor) -> list[tuple[Tensor, Tensor]]:
    return list(zip(pixels.split(1), targets.split(1), strict=True))
