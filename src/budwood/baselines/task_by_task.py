from abc import abstractmethod

from torch import Tensor

from budwood.baselines.base import Setting
from budwood.baselines.parts.pile import Pile
from budwood.baselines.stepwise import Stepwise


class TaskByTask(Stepwise):
    """A method that holds a task's images, and learns them all when the task ends."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.task = Pile()

    @abstractmethod
    def learn_task(self, pixels: Tensor, targets: Tensor) -> None:
        """Learn from a whole task, which is not empty."""

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        self.task.add(pixels, targets)

    def end_task(self) -> None:
        if self.task:
            self.learn_task(*self.task.drain())

    def finish(self) -> None:
        self.end_task()
