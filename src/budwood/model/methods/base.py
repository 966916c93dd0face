"""All that a model asks of the method that it stores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from budwood.backbones import Backbone
from budwood.config import MethodName
from budwood.data import Decoded, Preprocessing
from budwood.errors import ModelError
from budwood.experts.answers import Answer, Outcome
from budwood.model.backbones import Backbones
from budwood.progress import Progress
from budwood.store import BackboneRecord, Contents, Manifest
from budwood.store.ensemble import StoredEnsemble

# What only a method with a `StoredEnsemble` can do.
Ability = Literal["learn", "teach", "share", "export", "keep", "normal", "inspect", "embed", "mend"]


class Start(NamedTuple):
    """What a method is made from when the folder holds no model yet."""

    images: Callable[[], Tensor]
    preprocessing: Preprocessing
    seed: int


class Method(ABC):
    name: ClassVar[MethodName]
    has_tasks: ClassVar[bool]  # whether each expert is a task, with classes of its own
    refusals: ClassVar[Mapping[Ability, str]] = {}
    backbone: Backbone | None = None
    backbone_record: BackboneRecord | None = None  # under the name that it was loaded by
    batch_size: int

    @classmethod
    def require(cls, ability: Ability) -> None:
        if ability in cls.refusals:
            raise ModelError(cls.refusals[ability].format(method=cls.name))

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
        self, images: Sequence[Decoded], task: str | None, seed: int, progress: Progress
    ) -> Outcome:
        """Learn a stream's next images."""

    @abstractmethod
    def rename(self, old: str, new: str, holder: str) -> None: ...

    @abstractmethod
    def forget(self, label: str | None, holder: str) -> None: ...

    def stored_ensemble(self, ability: Ability) -> StoredEnsemble:
        """The experts that this ability works on, or else its refusal."""
        self.require(ability)
        raise NotImplementedError

    def seen_images(self) -> set[bytes]:
        """The hashes of the images that it has learned, if it keeps them."""
        return set()

    def unwatched(self, images: Sequence[Decoded]) -> Sequence[Decoded]:
        """Those of a watched folder's images to learn: all, if it knows a repeat by itself."""
        return images

    def check_stream(self, task: str | None) -> None:  # noqa: B027
        """Refuse a stream for this task before any of it is read."""

    def fix_threshold(self, threshold: float) -> None:  # noqa: B027
        """Grow at this threshold, for a method that has one."""

    def keep_pictures(self, most: int) -> None:
        """From now on keep this many of each class."""
        self.require("keep")

    def take_as_normal(self, label: str) -> None:
        """The experts that learn this class from now on take it for their good parts."""
        self.require("normal")

    def finish(self) -> None:  # noqa: B027
        """No more is coming for now, so be ready to answer for all that came."""


class Opened(NamedTuple):
    manifest: Manifest
    method: Method


def pixels_of(image: Decoded) -> Tensor:
    return torch.from_numpy(np.array(image.pixels)).permute(2, 0, 1)


def batch_of(images: Sequence[Decoded]) -> Tensor:
    arrays = [np.asarray(image.pixels) for image in images]
    return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)
