"""Which experts an image may belong to, told before any of them has run its later blocks."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts.expert import Expert
from budwood.experts.format_one import NormalDetector
from budwood.experts.heads.unknown import remoteness
from budwood.experts.routing.density import Density
from budwood.experts.views import CNN, ROUTING, Features

CANDIDATES = 3
LOOKS = 4  # what a nat a dimension of the density counts for, beside a class's remoteness
RULED_OUT = 1e9


class Router:
    """An expert's cost is low if the image looks like its own, and is near one of its classes.

    Each candidate's `doubt` is then added to its cost, so their heads settle close calls. Only
    those on the likeliest one's network take part, so an image still passes through it once.
    """

    def __init__(self, experts: Sequence[Expert]) -> None:
        self.density = Density.stacked([expert.density for expert in experts])
        keys = {expert.network.key: place for place, expert in enumerate(experts)}
        self.networks = torch.tensor([keys[expert.network.key] for expert in experts])
        # An expert of format 1 has no doubt to compare, so beside one the density decides alone.
        is_old = any(isinstance(expert.detector, NormalDetector) for expert in experts)
        has_rivals = len(keys) < len(experts) and not is_old
        self.candidates = min(CANDIDATES, len(experts)) if has_rivals else 1
        self.directions = self.classes = None
        if len(experts) > 1 and all(CNN in expert.views for expert in experts):
            means = [expert.detector.classes[CNN].means for expert in experts]
            self.directions = F.normalize(torch.cat(means)).T
            counts = torch.tensor([len(each) for each in means])[:, None]
            # Each expert's columns of `directions`, its last repeated to fill the row.
            starts = counts.cumsum(dim=0) - counts
            self.classes = starts + torch.arange(int(counts.max())).minimum(counts - 1)

    def costs(self, features: Features) -> Tensor:
        costs = LOOKS * self.density.negative_log_likelihood(features[ROUTING][:, None])
        if self.directions is not None:
            cosines = F.normalize(features[CNN]) @ self.directions
            costs = costs + remoteness(cosines[:, self.classes].amax(dim=2))
        return costs

    @staticmethod
    def is_open(costs: Tensor) -> Tensor:
        """Which of a shortlist's candidates take part. The first always does."""
        return (costs < RULED_OUT) | (torch.arange(costs.shape[1]) == 0)

    def shortlist(self, features: Features) -> tuple[Tensor, Tensor]:
        """Each image's candidates, the likeliest first, and their costs."""
        costs = self.costs(features)
        leaders = costs.argmin(dim=1, keepdim=True)  # Of equals it takes the first; topk may not.
        if self.candidates == 1:
            return leaders, costs.gather(1, leaders)
        costs = torch.where(self.networks == self.networks[leaders], costs, RULED_OUT)
        least, candidates = costs.topk(self.candidates, largest=False)
        return candidates, least
