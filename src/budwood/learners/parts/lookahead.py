import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.learners.parts.classifier import Classifier


class Lookahead:
    """The virtual step θ′ = θ − lr·∇L(batch). The classifier stays at θ until `descend`."""

    def __init__(
        self, classifier: Classifier, pixels: Tensor, targets: Tensor, learning_rate: float
    ) -> None:
        self.classifier = classifier
        self.learning_rate = learning_rate
        self.weights = dict(classifier.named_parameters())
        gradients = self._gradients(pixels, targets)
        self.still = {name: weight.detach() for name, weight in self.weights.items()}
        self.ahead = {
            name: weight.sub(gradients[name], alpha=learning_rate)
            for name, weight in self.still.items()
        }

    def losses(self, pixels: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's ℓ(θ) and ℓ(θ′). Looking leaves BatchNorm's statistics as they are."""

        def loss_at(weights: dict[str, Tensor]) -> Tensor:
            statistics = {name: value.clone() for name, value in self.classifier.named_buffers()}
            logits = torch.func.functional_call(self.classifier, weights | statistics, (pixels,))
            return F.cross_entropy(logits, targets, reduction="none")

        return loss_at(self.still), loss_at(self.ahead)

    def descend(self, old_pixels: Tensor, old_targets: Tensor) -> None:
        """The real step from θ on L(batch) + L(replayed). θ′ holds the first term already."""
        gradients = self._gradients(old_pixels, old_targets)
        for name, weight in self.still.items():
            torch.sub(self.ahead[name], gradients[name], alpha=self.learning_rate, out=weight)

    def _gradients(self, pixels: Tensor, targets: Tensor) -> dict[str, Tensor]:
        loss = F.cross_entropy(self.classifier(pixels), targets)
        gradients = torch.autograd.grad(loss, list(self.weights.values()))
        return dict(zip(self.weights, gradients, strict=True))
