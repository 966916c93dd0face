"""Which experts an image may belong to, told before any of them has run its later blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import fields

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts import policy
from budwood.experts.expert import Expert
from budwood.experts.format_one import NormalDetector
from budwood.experts.heads.unknown import remoteness
from budwood.experts.routing.density import Density
from budwood.experts.routing.table import CANDIDATES, tabulate
from budwood.experts.views import CNN, ROUTING, Features

RULED_OUT = 1e9


class Router:
    """An expert's cost is low if the image looks like its own, and is near one of its classes.

    Each candidate's `doubt` is then added to its cost, so their heads settle close calls. Only
    those on the likeliest one's network take part, so an image still passes through it once.
    """

    def __init__(self, experts: Sequence[Expert] = (), table: Mapping[str, Tensor] = {}) -> None:
        """Of some experts, or of their table."""
        if experts:
            signs = [{name: x.numpy() for name, x in signs_of(each).items()} for each in experts]
            arrays = tabulate(signs, [expert.network.key for expert in experts])
            table = {name: torch.tensor(array) for name, array in arrays.items()}
        self.density = Density(**{field.name: table[field.name] for field in fields(Density)})
        self.networks = table["networks"]
        self.directions, self.classes = table.get("directions"), table.get("classes")

    def costs(self, features: Features) -> Tensor:
        costs = policy.LOOKS * self.density.negative_log_likelihood(features[ROUTING][:, None])
        if self.directions is not None:
            cosines = F.normalize(features[CNN]) @ self.directions.T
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
        costs = torch.where(self.networks == self.networks[leaders], costs, RULED_OUT)
        least, candidates = costs.topk(min(CANDIDATES, costs.shape[1]), largest=False)
        return candidates, least


def signs_of(expert: Expert) -> dict[str, Tensor]:
    """All that the router knows of it. An expert of format 1 has no doubt to compare."""
    has_doubt = not isinstance(expert.detector, NormalDetector)
    signs = vars(expert.density) | {"has_doubt": torch.tensor(has_doubt)}
    if CNN in expert.views:
        signs["directions"] = F.normalize(expert.detector.classes[CNN].means)
    return signs
