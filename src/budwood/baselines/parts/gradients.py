"""A classifier's gradient as one vector, for the methods that compare gradients."""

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
