"""For the methods that look at a classifier's gradient before they follow it."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.baselines.parts.classifier import Classifier


def gradients(classifier: Classifier, batches: list[tuple[Tensor, Tensor]]) -> Tensor:
    """A row for each batch of pixels and targets: the gradient of its mean cross-entropy."""
    weights = list(classifier.parameters())
    rows = weights[0].new_empty(len(batches), sum(weight.numel() for weight in weights))
    for row, (pixels, targets) in zip(rows, batches, strict=True):
        parts = torch.autograd.grad(F.cross_entropy(classifier(pixels), targets), weights)
        torch.cat([part.flatten() for part in parts], out=row)
    return rows


@torch.no_grad()
def descend_along(classifier: Classifier, gradient: Tensor, learning_rate: float) -> None:
    weights = list(classifier.parameters())
    parts = gradient.split([weight.numel() for weight in weights])
    for weight, part in zip(weights, parts, strict=True):
        weight.sub_(part.view_as(weight), alpha=learning_rate)


class Lookahead:
    """The virtual step θ′ = θ − lr·∇L(batch). It changes no weight and no BatchNorm statistic."""

    def __init__(
        self, classifier: Classifier, pixels: Tensor, targets: Tensor, learning_rate: float
    ) -> None:
        self.classifier = classifier
        weights = dict(classifier.named_parameters())
        loss = self._losses_at(weights, pixels, targets).mean()
        gradients = torch.autograd.grad(loss, list(weights.values()))
        self.still = {name: weight.detach() for name, weight in weights.items()}
        self.ahead = {
            name: weight.sub(gradient, alpha=learning_rate)
            for (name, weight), gradient in zip(self.still.items(), gradients, strict=True)
        }

    def losses(self, pixels: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's ℓ(θ) and ℓ(θ′)."""
        before = self._losses_at(self.still, pixels, targets)
        return before, self._losses_at(self.ahead, pixels, targets)

    def _losses_at(self, weights: Mapping[str, Tensor], pixels: Tensor, targets: Tensor) -> Tensor:
        statistics = {name: value.clone() for name, value in self.classifier.named_buffers()}
        logits = torch.func.functional_call(self.classifier, {**weights, **statistics}, (pixels,))
        return F.cross_entropy(logits, targets, reduction="none")
