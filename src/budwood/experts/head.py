"""Ridge regression onto one-hot labels, with equal class priors, solved from sums."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.errors import ModelError
from budwood.experts.sums import Sums

# The ridge is the mean variance times PRIOR × width / images: strong for a few, fading with more.
PRIOR = 0.15
LEAST_RIDGE = 1e-3
UNCALIBRATED_INVERSE_TEMPERATURE = 8.0


@dataclass(frozen=True)
class RidgeHead:
    weights: Tensor  # (width, classes); float16 values times `unit`, as they are stored
    unit: float
    bias: Tensor
    inverse_temperature: float = UNCALIBRATED_INVERSE_TEMPERATURE  # turns outputs into logits

    @classmethod
    def solve(cls, sums: Sums) -> Self:
        means = sums.means.double()
        classes, width = means.shape
        centre = means.mean(dim=0)
        means -= centre
        covariance = sums.scatter.double().div_(sums.rows).addmm_(means.T, means, alpha=1 / classes)
        variance = covariance.trace() / width + 1e-12
        covariance.diagonal().add_(variance * max(PRIOR * width / sums.rows, LEAST_RIDGE))
        factor, has_failed = torch.linalg.cholesky_ex(covariance)
        if has_failed:
            raise ModelError("The stored sums are impossible, so no head can be solved from them.")
        weights = torch.cholesky_solve(means.T / classes, factor)

        unit = float(weights.abs().max().float()) or 1.0
        rounded = (weights / unit).half()
        bias = 1 / classes - centre @ rounded.double() * unit
        return cls(rounded.float().contiguous(), unit, bias.float())

    def outputs(self, features: Tensor) -> Tensor:
        """Near 1 for an image's own class and near 0 for the rest."""
        return torch.addmm(self.bias, features, self.weights, alpha=self.unit)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return (self.inverse_temperature * outputs).softmax(dim=1)

    def calibrated(self, outputs: Tensor, targets: Tensor) -> Self:
        """With the inverse temperature under which held-out images' labels are likeliest."""
        images, classes = outputs.shape
        if classes == 1:
            return self
        # As in Platt scaling, n right answers support a probability of (n + 1) / (n + 2) at most.
        doubt = 1 / (images + 2)
        truth = F.one_hot(targets, classes) * (1 - doubt) + doubt / classes
        low, high = 1.0, 200.0
        for _ in range(24):
            middle = (low * high) ** 0.5
            too_sure = (((middle * outputs).softmax(dim=1) - truth) * outputs).sum() > 0
            low, high = (low, middle) if too_sure else (middle, high)
        return replace(self, inverse_temperature=float(torch.tensor(low)))  # float32, as stored
