"""What every stream method is given, and what it promises."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from budwood.errors import DataError


@dataclass(frozen=True)
class Needs:
    """What a method asks for beyond labelled images. It is given nothing else."""

    task_ids: bool = False
    boundaries: bool = False
    stored_images: bool = False
    pretraining: bool = False


@dataclass(frozen=True)
class Setting:
    """What a protocol fixes for all the methods it compares. Each uses the parts it needs."""

    image_size: int
    # Images always arrive as RGB. With 1, the stream is grey and only its first channel is read.
    channels: Literal[1, 3] = 3
    seed: int = 0
    device: str = "cpu"
    memory_size: int = 2000
    learning_rate: float = 0.05
    network: Literal["mlp", "resnet"] = "mlp"

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return (self.channels, self.image_size, self.image_size)


class Learner(ABC):
    """A classifier that sees each image once. Images are uint8 RGB, shaped (N, 3, size, size).

    A subclass takes its own hyper-parameters as keywords with defaults, and draws every random
    number from `generator`.
    """

    needs: ClassVar[Needs] = Needs()
    # Keywords under which the conformance suite's few hundred 8×8 digits are learned quickly.
    test_settings: ClassVar[dict[str, float]] = {}

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.generator = torch.Generator().manual_seed(setting.seed)
        self.classes: list[str] = []  # in order of first sight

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

    def accept(self, images: Tensor, labels: Sequence[str] | None = None) -> Tensor:
        """The setting's channels of `images`, on its device. Call it before changing any state."""
        size = self.setting.image_size
        if images.dtype != torch.uint8 or images.shape[1:] != (3, size, size):
            raise DataError(
                f"Expected uint8 images shaped (N, 3, {size}, {size}), "
                f"but got {images.dtype} shaped {tuple(images.shape)}."
            )
        if labels is not None and len(labels) != len(images):
            raise DataError(f"Got {len(images)} images but {len(labels)} labels.")
        return images[:, : self.setting.channels].to(self.setting.device)

    def class_indices(self, labels: Sequence[str]) -> Tensor:
        """Each label's place in `classes`, which takes in the names that are new."""
        places = {name: place for place, name in enumerate(self.classes)}
        indices = [places.setdefault(label, len(places)) for label in labels]
        self.classes = list(places)
        return torch.tensor(indices, dtype=torch.long, device=self.setting.device)
