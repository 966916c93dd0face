"""What every stored method does: stream, answer, rename and forget. Other verbs need experts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from budwood.backbones import Backbone
from budwood.config import MethodName
from budwood.data import Decoded, Preprocessing
from budwood.experts.answers import Answer
from budwood.experts.lessons.outcome import Outcome
from budwood.experts.policy import check_keep, check_seed
from budwood.model.backbones import Backbones
from budwood.model.reading import Reading, once_each
from budwood.progress import Progress
from budwood.store import BackboneRecord, Contents, Manifest


class Start(NamedTuple):
    """What a method is made from when the folder holds no model yet."""

    images: Callable[[], Tensor]
    preprocessing: Preprocessing
    seed: int


@dataclass(frozen=True)
class StreamSettings:
    task: str | None = None
    seed: int = 0
    threshold: float | None = None  # DSSAE's λ
    keep: int | None = None
    normal: str | None = None

    def __post_init__(self) -> None:
        check_seed(self.seed)
        check_keep(self.keep)


class Method(ABC):
    name: ClassVar[MethodName]
    has_tasks: ClassVar[bool]  # whether each expert is a task, with classes of its own
    backbone: Backbone | None = None
    backbone_record: BackboneRecord | None = None  # under the name that it was loaded by
    batch_size: int

    @classmethod
    def default_image_size(cls, backbones: Backbones) -> int | None:
        """None for a method that takes the first images' own size."""
        return None

    @classmethod  # noqa: B027
    def check_start(cls, backbones: Backbones, image_size: int | None) -> None:
        """Refuse now what `start` would, before any images are read."""

    @classmethod
    @abstractmethod
    def start(cls, backbones: Backbones, start: Start) -> Self: ...

    @classmethod
    @abstractmethod
    def restore(
        cls, manifest: Manifest, backbones: Backbones, learns: bool, earlier: "Method | None" = None
    ) -> Self:
        """Only one that `learns` may be changed. It may take unchanged parts from `earlier`."""

    @abstractmethod
    def contents(self) -> Contents: ...

    @abstractmethod
    def answer(self, pixels: Tensor, task: str | None) -> list[Answer]: ...

    @abstractmethod
    def learn_chunk(
        self, images: Sequence[Decoded], settings: StreamSettings, progress: Progress
    ) -> Outcome:
        """Learn a stream's next images."""

    @abstractmethod
    def rename(self, old: str, new: str, holder: str) -> None: ...

    @abstractmethod
    def forget(self, label: str | None, holder: str) -> None: ...

    def seen_images(self) -> set[bytes]:
        """The hashes of the images that it has learned, if it keeps them."""
        return set()

    def unwatched(self, images: Sequence[Decoded]) -> Sequence[Decoded]:
        """Those of a watched folder's images to learn: all, if it knows a repeat by itself."""
        return images

    @classmethod
    @abstractmethod
    def check_stream(cls, settings: StreamSettings, current: Self | None) -> None:
        """Refuse, before any image is read, the settings that this model has no use for."""

    @abstractmethod
    def apply(self, settings: StreamSettings) -> None: ...

    def finish(self) -> None:  # noqa: B027
        """No more is coming for now, so be ready to answer for all that came."""


class Opened(NamedTuple):
    manifest: Manifest
    method: Method


def pixels_of(image: Decoded) -> Tensor:
    return torch.from_numpy(np.array(image.pixels)).permute(2, 0, 1)


def reader_of(
    reading: Reading, stage: str
) -> Callable[[Collection[bytes]], Iterator[tuple[bytes, Tensor]]]:
    """What a `Dataset` reads with: each call is a new pass, for the images of the given hashes."""

    def read(wanted: Collection[bytes]) -> Iterator[tuple[bytes, Tensor]]:
        images = once_each(reading.images(stage))
        return ((image.digest, pixels_of(image)) for image in images if image.digest in wanted)

    return read


def batch_of(images: Sequence[Decoded]) -> Tensor:
    arrays = [np.asarray(image.pixels) for image in images]
    return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)
