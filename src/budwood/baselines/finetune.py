from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from budwood.baselines.base import Setting
from budwood.baselines.built_in import Stepwise
from budwood.baselines.parts.classifier import Classifier
from budwood.baselines.parts.modules import bytes_of, weights_from


class Finetune(Stepwise):
    """SGD on each batch, and no memory: the lower bound.

    A method that trains the protocol's network in another way overrides `step`.
    """

    def __init__(self, setting: Setting, *, steps: int = 1) -> None:
        super().__init__(setting)
        self.steps = steps
        with weights_from(self.generator):
            self.classifier = Classifier.of_protocol(setting).to(setting.device)
        self.classifier.head.grow_to(setting.outputs, self.generator)

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        for _ in range(self.steps):
            self.descend(pixels, targets)

    def descend(self, pixels: Tensor, targets: Tensor) -> None:
        loss = F.cross_entropy(self.classifier(pixels), targets)
        self.classifier.descend(loss, self.setting.learning_rate)

    def scores(self, pixels: Tensor) -> Tensor:
        return self.classifier.logits(pixels)[:, : len(self.classes)]

    def class_indices(self, labels: Sequence[str]) -> Tensor:
        """A new class also gets its row in the head."""
        indices = super().class_indices(labels)
        self.classifier.head.grow_to(len(self.classes), self.generator)
        return indices

    @property
    def stored_bytes(self) -> int:
        return bytes_of(self.classifier)
