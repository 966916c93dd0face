"""Training an expert's adapter by gradient descent, with pseudo-replay of its old classes."""

import math
from collections import Counter
from itertools import islice

import torch
from torch import Tensor, nn

from budwood.adapters import ADAPTERS, Adapter
from budwood.adapters.training import train
from budwood.backbones.linear import Linear
from budwood.config import AdapterName
from budwood.errors import BudwoodError
from budwood.experts import holdout, policy, replay
from budwood.experts.dataset import Dataset
from budwood.experts.network import Network
from budwood.experts.policy import TrainingOptions
from budwood.experts.sampler import BatchSampler
from budwood.experts.statistics import Statistics
from budwood.progress import track


class Trainer:
    """`before` is what the expert knows already, under `network`; None for a new one."""

    def __init__(
        self,
        network: Network,
        before: Statistics | None,
        dataset: Dataset,
        options: TrainingOptions,
    ) -> None:
        self.network, self.before, self.dataset, self.options = network, before, dataset, options
        self.backbone = network.backbone
        self.counts = Counter(before.counts if before else {}) + dataset.counts
        self.generator = torch.Generator().manual_seed(options.seed)

    def fresh_adapter(self, name: AdapterName) -> Adapter:
        if not self.backbone.layers("later"):
            raise BudwoodError(f"The {self.backbone.name} backbone has no layers for {name}.")
        if name == "mask-rkr" and self.network.base is None and len(self.counts) < 2:
            raise BudwoodError(
                "The first mask-rkr task trains the base for all later ones, "
                "and that takes at least two classes."
            )
        return ADAPTERS[name](
            self.backbone, rank=self.options.rank, generator=self.generator, base=self.network.base
        )

    def train(
        self, adapter: Adapter, prototypes: dict[str, Tensor], current: Statistics | None = None
    ) -> tuple[Network, Statistics | None]:
        """The trained network, and `before` as it would give it. Validation images stay out."""
        classes, labels = list(self.counts), self.dataset.labels
        candidates = {**(self.before.held.labelled if self.before else {}), **labels}
        held_out = holdout.validated(candidates, self.counts)
        dataset = self.dataset.only(digest for digest in labels if digest not in held_out)
        old = {classes.index(name): prototype for name, prototype in prototypes.items()}
        replayed = replay.PseudoReplay(old, self.generator) if old else None
        sampler = BatchSampler(dataset, classes, self.backbone, adapter, replayed, self.generator)

        steps = self._steps(len(dataset), sampler.fresh)
        stage = f"Training a {adapter.name} adapter"
        batches = track(islice(sampler.batches(), steps), stage, steps, dataset.progress)
        train(adapter, self.backbone, self._starting_head(classes, current), batches, steps)

        network = Network.of(self.backbone, adapter, self.network.base)
        probes = sampler.probes(policy.DRIFT_BATCHES)
        return network, self.before and replay.compensate_drift(
            self.before, probes, self.network, network
        )

    def _steps(self, images: int, per_batch: int) -> int:
        if self.options.epochs:
            return self.options.epochs * math.ceil(images / per_batch)
        steps = policy.EPOCHS * images // policy.BATCH
        return min(policy.MOST_STEPS, max(policy.FEWEST_STEPS, steps))

    def _starting_head(self, classes: list[str], current: Statistics | None) -> nn.Linear:
        """Zero for a new expert. An old one starts from its solution, which spares the adapter."""
        weight, bias = torch.zeros(len(classes), self.backbone.width), torch.zeros(len(classes))
        if self.before and current:
            solved = current.validation.training.head(classes)
            weight = solved.inverse_temperature * solved.unit * solved.weights.T.contiguous()
            bias = solved.inverse_temperature * solved.bias
        return Linear(weight, bias)
