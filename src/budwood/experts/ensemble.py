"""The experts of one model, and which of them answers for an image."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from budwood.adapters.packing import Packed
from budwood.backbones import Backbone
from budwood.experts.answers import Answer
from budwood.experts.expert import Expert
from budwood.experts.network import Network
from budwood.experts.router import route


@dataclass(eq=False)
class Ensemble:
    backbone: Backbone
    experts: dict[str, Expert] = field(default_factory=dict)
    base: Packed | None = None  # Mask-RKR's, from the first such expert

    @property
    def plain(self) -> Network:
        return Network(self.backbone, base=self.base)

    @torch.no_grad()
    def answer(self, pixels: Tensor, task: str | None = None) -> list[Answer]:
        """One pass of the shared blocks; then each image goes through one expert's later ones."""
        experts = list(self.experts.values()) if task is None else [self.experts[task]]
        hidden = self.backbone.shared(pixels)
        routing = self.backbone.summary(hidden).cpu()
        answers = {}
        with torch.autocast("cpu", enabled=False):  # whatever the network's precision
            choices = route([expert.density for expert in experts], routing)
        for choice in choices.unique().tolist():
            expert, rows = experts[choice], (choices == choice).nonzero()[:, 0]
            features = expert.network.features(hidden[rows], pixels[rows])
            with torch.autocast("cpu", enabled=False):
                scores, levels = expert.answer(features, routing[rows])
            classes = list(expert.classes)
            for row, probabilities, level in zip(rows.tolist(), scores, levels, strict=True):
                answers[row] = Answer(expert.name, classes, probabilities, float(level))
        return [answers[row] for row in range(len(pixels))]
