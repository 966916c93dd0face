"""What every stream method is given, and what it promises."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a method asks for beyond labelled images. It is given nothing else."""

    # No id is passed. The method is told of each boundary, and a task's id is their count so far.
    task_ids: bool = False
    boundaries: bool = False  # told through `Learner.end_task`
    stored_images: bool = False
    pretraining: bool = False  # the features of a frozen backbone
    layers: bool = False  # that backbone's own, to prompt, adapt or look inside
    # No pixels: in their place come rows that only the backbone can read, so none is decoded.
    only_features: bool = False
    # Each call of `predict` holds all the test images of one task, which gives the task away.
    whole_test_tasks: bool = False

    def __post_init__(self) -> None:
        if self.layers + self.only_features > self.pretraining:
            raise ValueError("`layers` or `only_features` goes with `pretraining`, and not both.")


@dataclass(frozen=True)
class Setting:
    """What a protocol fixes for all the methods it compares. Each uses the parts it needs."""

    image_size: int
    _: KW_ONLY
    # Images always arrive as RGB. With 1, the stream is grey and only its first channel is read.
    channels: Literal[1, 3] = 3
    seed: int = 0
    device: str = "cpu"
    memory_size: int = 2000
    learning_rate: float = 0.05
    network: Literal["mlp", "resnet"] = "mlp"
    hidden: int = 400  # units in each of the MLP's two layers
    xavier: bool = False  # whether linear layers start by Xavier's rule, or else by torch's own
    outputs: int = 0  # that a head has from the start, where the protocol gives the classes' number

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return (self.channels, self.image_size, self.image_size)


class Learner(ABC):
    """A classifier that sees each image once. Images are uint8 RGB, shaped (N, 3, size, size).

    A subclass takes its own hyper-parameters as keywords with defaults, and draws every random
    number from `generator`.
    """

    needs: ClassVar[Needs] = Needs()

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.generator = torch.Generator().manual_seed(setting.seed)

    @abstractmethod
    def observe(self, images: Tensor, labels: Sequence[str]) -> None:
        """Learn from the stream's next images. A new class name may come at any time."""

    @abstractmethod
    def predict(self, images: Tensor) -> list[str]:
        """Label each image without regard to its batch mates, and change no state."""

    @property
    @abstractmethod
    def stored_bytes(self) -> int:
        """The size of the weights, statistics and images that the method keeps."""

    def end_task(self) -> None:  # noqa: B027
        """A task has ended. Only a method that needs boundaries or task ids is told."""

    def finish(self) -> None:  # noqa: B027
        """The stream has ended."""
