"""The one part of a format 1 expert that today's cannot express: how it tells a stranger."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts.heads.unknown import ClassMeans
from budwood.experts.routing.density import Density
from budwood.experts.views import FINAL, ROUTING, Features


@dataclass(frozen=True)
class NormalDetector:
    """Three signs of a stranger, and a normal curve fitted to their sum on held-out images."""

    classes: Mapping[str, ClassMeans]  # Only their directions in the final view are known.
    density: Density
    sharpness: Tensor  # the logits over the outputs of the ridge, which aimed at 0 and 1
    usual: Tensor  # each sign's mean, then that of their sum
    spread: Tensor  # their deviations likewise; infinite when there was too little to measure

    def levels(self, features: Features, logits: Tensor) -> Tensor:
        outputs = logits / self.sharpness
        cosines = F.normalize(features[FINAL]) @ F.normalize(self.classes[FINAL].means).T
        signs = [
            (1 - cosines.amax(dim=1)).clamp(min=1e-6).log(),
            (outputs.square().sum(dim=1) - 2 * outputs.amax(dim=1) + 1).clamp(min=0).sqrt(),
            self.density.distances(features[ROUTING]).log(),
        ]
        standard = (torch.stack(signs, dim=1) - self.usual[:-1]) / self.spread[:-1]
        strangeness = standard[:, 0] + standard[:, 1] + standard[:, 2].clamp(min=0)
        levels = torch.special.ndtr((strangeness - self.usual[-1]) / self.spread[-1])
        return levels * self.spread[-1].isfinite()

    def narrowed(self, places: Sequence[int]) -> Self:
        classes = {v: replace(each, means=each.means[places]) for v, each in self.classes.items()}
        return replace(self, classes=classes)
