import torch
from torch import Tensor

from budwood.baselines.base import Needs, Setting
from budwood.baselines.finetune import Finetune
from budwood.baselines.parts.gradients import descend_along, gradients
from budwood.baselines.parts.memories import Pile


class GEM(Finetune):
    """Bends each step so that no past task's loss rises (Lopez-Paz and Ranzato, 2017).

    Reading: a task's id is the number of boundaries before it, and all tasks share one head.
    """

    needs = Needs(task_ids=True, boundaries=True, stored_images=True)

    def __init__(
        self, setting: Setting, *, task_memory: int = 400, steps: int = 1, margin: float = 0.5
    ) -> None:
        super().__init__(setting, steps=steps)
        self.margin = margin
        self.current_task = Pile(limit=task_memory)
        self.past_tasks: list[tuple[Tensor, Tensor]] = []

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        self.current_task.add(pixels, targets)
        for _ in range(self.steps):
            rows = gradients(self.classifier, [*self.past_tasks, (pixels, targets)])
            past, gradient = rows[:-1], rows[-1]
            if (past @ gradient < 0).any():
                gradient = project(gradient, past, self.margin)
            descend_along(self.classifier, gradient, self.setting.learning_rate)

    def end_task(self) -> None:
        if self.current_task:
            self.past_tasks.append(self.current_task.drain())

    @property
    def stored_bytes(self) -> int:
        past = sum(pixels.nbytes + targets.nbytes for pixels, targets in self.past_tasks)
        return super().stored_bytes + past + self.current_task.nbytes


def project(gradient: Tensor, past: Tensor, margin: float) -> Tensor:
    """g + Gᵀv, where v ≥ margin minimises ½vᵀ(GGᵀ + 0.001·I)v + (Gg)ᵀv."""
    quadratic = (past @ past.T).cpu().double() + 1e-3 * torch.eye(len(past))
    linear = (past @ gradient).cpu().double()
    weights = margin + nonnegative_minimum(quadratic, linear + margin * quadratic.sum(dim=1))
    return gradient + weights.to(past) @ past


def nonnegative_minimum(quadratic: Tensor, linear: Tensor) -> Tensor:
    """The u ≥ 0 that minimises ½uᵀQu + lᵀu, for a positive definite Q.

    Murty's rule ends after finitely many pivots: always switch the first entry that is wrong.
    """
    free = torch.zeros(len(linear), dtype=torch.bool)
    rounding = 1e-9 * linear.abs().max()
    while True:
        point = torch.zeros_like(linear)
        point[free] = torch.linalg.solve(quadratic[free][:, free], -linear[free])
        wrong = torch.where(free, point < 0, quadratic @ point + linear < -rounding)
        if not wrong.any():
            return point
        free[wrong.nonzero()[0]] ^= True
