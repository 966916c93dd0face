from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from budwood.errors import ModelError
from budwood.learners.base import Learner, Setting
from budwood.learners.parts.classifier import Classifier, protocol_network
from budwood.learners.parts.seeding import weights_from


class Finetune(Learner):
    """One SGD step on each batch, and no memory: the lower bound.

    A method that trains the protocol's network in another way overrides `step`.
    """

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        with weights_from(self.generator):
            network = protocol_network(setting)
        self.classifier = Classifier(network, network.features).to(setting.device)

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        loss = F.cross_entropy(self.classifier(pixels), targets)
        self.classifier.descend(loss, self.setting.learning_rate)

    def observe(self, images: Tensor, labels: Sequence[str]) -> None:
        pixels = self.accept(images, labels)
        if len(pixels):
            targets = self.class_indices(labels)
            self.classifier.head.grow_to(len(self.classes))
            self.step(pixels, targets)

    def predict(self, images: Tensor) -> list[str]:
        if not self.classes:
            raise ModelError("Nothing has been learned yet: observe some images first.")
        best = self.classifier.logits(self.accept(images)).argmax(dim=1)
        return [self.classes[index] for index in best.tolist()]

    @property
    def stored_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.classifier.state_dict().values())
