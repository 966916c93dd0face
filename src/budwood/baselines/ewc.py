from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.baselines.base import Needs, Setting
from budwood.baselines.finetune import Finetune
from budwood.baselines.parts.memories import Pile
from budwood.baselines.parts.modules import evaluating


class EWC(Finetune):
    """Ties each weight to its value at the last boundary, by its Fisher information.

    This is the online form (Schwarz et al., 2018) of Kirkpatrick et al. (2017), with one sum over
    all tasks. The estimate is that of DER's code, from a task's last `samples` images.
    """

    needs = Needs(boundaries=True, stored_images=True)
    test_settings: ClassVar[dict[str, float]] = {"samples": 10, "strength": 0.1}

    def __init__(self, setting: Setting, *, strength: float = 10, samples: int = 1000) -> None:
        super().__init__(setting)
        self.strength = strength
        self.latest = Pile(samples)
        self.anchors: list[Tensor] = []
        self.fisher: list[Tensor] = []

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        self.latest.add(pixels, targets)
        # The head's later rows have no anchor, and nor has any weight in the first task.
        tied = zip(self.classifier.parameters(), self.anchors, self.fisher, strict=False)
        penalty = sum((fisher * (w[: len(old)] - old).square()).sum() for w, old, fisher in tied)
        loss = F.cross_entropy(self.classifier(pixels), targets) + self.strength * penalty
        self.classifier.descend(loss, self.setting.learning_rate)

    def end_task(self) -> None:
        if not self.latest:
            return
        weights, (pixels, targets) = list(self.classifier.parameters()), self.latest.drain()
        fisher = [torch.zeros_like(weight) for weight in weights]
        with evaluating(self.classifier):
            for image, target in zip(pixels, targets, strict=True):
                log_p = self.classifier(image[None])[0].log_softmax(dim=0)[target]
                for total, slope in zip(fisher, torch.autograd.grad(log_p, weights), strict=True):
                    total.addcmul_(slope, slope, value=log_p.exp().item() / len(pixels))
        for total, earlier in zip(fisher, self.fisher, strict=False):
            total[: len(earlier)] += earlier
        self.anchors, self.fisher = [weight.detach().clone() for weight in weights], fisher

    @property
    def stored_bytes(self) -> int:
        ties = sum(tensor.nbytes for tensor in self.anchors + self.fisher)
        return super().stored_bytes + ties + self.latest.nbytes
