"""The experts of one model, and which of them answers for an image."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from budwood.adapters.packing import Packed
from budwood.backbones import Backbone
from budwood.experts.answers import Answer
from budwood.experts.expert import Expert
from budwood.experts.network import features_under
from budwood.experts.routing.router import Router
from budwood.experts.views import FINAL, Features, frozen_features


@dataclass(eq=False)
class Ensemble:
    backbone: Backbone
    experts: dict[str, Expert] = field(default_factory=dict)
    base: Packed | None = None  # Mask-RKR's, from the first such expert
    keep: int = 0  # pictures of each class
    new_views: tuple[str, ...] | None = None  # a new expert's, in place of the usual ones
    _routed: tuple[list[Expert], Router] | None = None

    @torch.no_grad()
    def answer(self, pixels: Tensor, task: str | None = None) -> list[Answer]:
        """One pass of the shared blocks; then each image goes through one expert's later ones."""
        experts = list(self.experts.values()) if task is None else [self.experts[task]]
        router, hidden = self._router(experts), self.backbone.shared(pixels)
        views = {view for expert in experts for view in expert.views}
        frozen = frozen_features(self.backbone, pixels, hidden, views)
        with torch.autocast("cpu", enabled=False):  # whatever the network's precision
            candidates, costs = router.shortlist(frozen)
        leaders = [experts[place].network for place in candidates[:, 0].tolist()]
        features = frozen | {FINAL: features_under(leaders, hidden, pixels)}
        with torch.autocast("cpu", enabled=False):
            answers = _settled(experts, features, candidates, costs)
        for expert in (expert for expert in experts if expert.inspector):
            if rows := [row for row, each in enumerate(answers) if each.expert == expert.name]:
                inspected = _inspected(expert, hidden[rows], [answers[row] for row in rows])
                for row, answer in zip(rows, inspected, strict=True):
                    answers[row] = answer
        return answers

    def _router(self, experts: list[Expert]) -> Router:
        routed = self._routed  # read once, as another thread may ask for another task
        if routed is None or routed[0] != experts:
            routed = self._routed = experts, Router(experts)
        return routed[1]


def _settled(
    experts: list[Expert], features: Features, candidates: Tensor, costs: Tensor
) -> list[Answer]:
    """For each image, the answer of the candidate whose cost and doubt are least together."""
    offers: list[list[tuple[float, int, Answer]]] = [[] for _ in candidates]
    is_open = Router.is_open(costs)
    for place in candidates[is_open].unique().tolist():
        expert, classes = experts[place], list(experts[place].classes)
        rows, ranks = ((candidates == place) & is_open).nonzero().T
        verdict = expert.answer({view: each[rows] for view, each in features.items()})
        totals = (costs[rows, ranks] + verdict.doubt).tolist()
        for at, row in enumerate(rows.tolist()):
            level = float(verdict.unknown_level[at])
            own = {view: each[row : row + 1] for view, each in features.items()}
            answer = Answer(expert.name, classes, verdict.probabilities[at], level, features=own)
            offers[row].append((totals[at], place, answer))
    return [min(own)[2] for own in offers]


def _inspected(expert: Expert, hidden: Tensor, answers: list[Answer]) -> list[Answer]:
    """A second look, patch by patch, which only the images of such an expert pay for."""
    assert expert.inspector is not None
    patches = expert.backbone.patch_features(hidden).cpu()
    first = torch.stack([torch.as_tensor(answer.probabilities) for answer in answers])
    with torch.autocast("cpu", enabled=False):
        found = expert.inspector.judge(patches, first)
    return [
        answer._replace(
            probabilities=scores, unknown_level=float(level), anomaly=float(anomaly), patches=own
        )
        for answer, scores, level, anomaly, own in zip(answers, *found, strict=True)
    ]
