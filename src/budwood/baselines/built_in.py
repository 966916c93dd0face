from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from budwood.baselines.base import Learner, Setting
from budwood.errors import DataError


class BuiltIn(Learner):
    """What budwood's own learners share, and a user's `Learner` is not promised."""

    # Keywords under which the conformance suite's few hundred small digits are learned quickly.
    test_settings: ClassVar[dict[str, float]] = {}

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.classes: list[str] = []  # in order of first sight

    @property
    def expert_count(self) -> int | None:
        """For the methods that grow."""
        return None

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
