"""Continual prototype evolution (De Lange and Tuytelaars, 2021), and its ablation."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.baselines.base import Needs, Setting
from budwood.baselines.built_in import Stepwise
from budwood.baselines.finetune import Finetune
from budwood.baselines.parts.classifier import protocol_network
from budwood.baselines.parts.memories import BalancedMemory, joined
from budwood.baselines.parts.modules import bytes_of, evaluating, weights_from
from budwood.baselines.parts.networks import start_by_xavier


class CoPE(Stepwise):
    """Draws unit features towards class prototypes, which follow them slowly.

    It has its own learning rate, as its loss sums over pairs of images. Prototypes move once a
    batch, towards its images' last features and those of every step's replayed images.
    """

    needs = Needs(stored_images=True)
    test_settings: ClassVar[dict[str, float]] = {"momentum": 0.9}

    def __init__(
        self,
        setting: Setting,
        *,
        replay_size: int = 10,
        steps: int = 1,
        learning_rate: float = 0.01,
        temperature: float = 0.1,
        momentum: float = 0.99,
        dimension: int = 100,
    ) -> None:
        super().__init__(setting)
        self.replay_size = replay_size
        self.steps = steps
        self.temperature = temperature
        self.momentum = momentum
        with weights_from(self.generator):
            body = protocol_network(setting)
            self.network = nn.Sequential(body, nn.Linear(body.features, dimension))
            if setting.xavier:
                start_by_xavier(self.network[-1])
        self.optimiser = torch.optim.SGD(
            self.network.to(setting.device).parameters(), learning_rate
        )
        self.prototypes = torch.zeros(0, dimension, device=setting.device)
        self.memory = BalancedMemory(setting.memory_size, self.generator)

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        self.start_prototypes()
        new, replayed = len(pixels), []
        for _ in range(self.steps):
            batch, batch_targets = self.memory.joined_with(pixels, targets, self.replay_size)
            features = self.embed(batch)
            proxy_loss(features, batch_targets, self.prototypes, self.temperature).backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
            replayed.append((features[new:].detach(), batch_targets[new:]))
        self.move_prototypes(*joined([(features[:new].detach(), targets), *replayed]))
        self.memory.add(pixels, targets)

    def start_prototypes(self) -> None:
        known, dimension = self.prototypes.shape
        fresh = torch.rand(len(self.classes) - known, dimension, generator=self.generator)
        self.prototypes = torch.cat([self.prototypes, F.normalize(fresh).to(self.setting.device)])

    def move_prototypes(self, features: Tensor, targets: Tensor) -> None:
        members = F.one_hot(targets, len(self.prototypes)).T.float()
        means = F.normalize(members, p=1) @ features  # zero for an absent class, which stays put
        self.prototypes = F.normalize(means.lerp(self.prototypes, self.momentum))

    def embed(self, pixels: Tensor) -> Tensor:
        return F.normalize(self.network(pixels / 255))

    def scores(self, pixels: Tensor) -> Tensor:
        with evaluating(self.network):
            return self.embed(pixels) @ self.prototypes.T

    @property
    def stored_bytes(self) -> int:
        return bytes_of(self.network) + self.prototypes.nbytes + self.memory.nbytes


def proxy_loss(features: Tensor, targets: Tensor, prototypes: Tensor, temperature: float) -> Tensor:
    """Attraction and repulsion. Entry (i, j) of a matrix concerns feature i and the class of j."""
    affinity = (features @ prototypes.T / temperature).exp()
    rivals = (affinity @ (1 - torch.eye(len(prototypes), device=features.device)))[:, targets]

    def odds_against(anchors: Tensor) -> Tensor:
        return rivals * (-features @ anchors.T / temperature).exp()

    same = targets[:, None] == targets
    itself = torch.eye(len(targets), dtype=torch.bool, device=features.device)
    prototype = odds_against(prototypes[targets])
    anchors = torch.where(itself, prototype, odds_against(features.detach()))
    attraction = ((same / (1 + anchors)).sum(dim=1) / same.sum(dim=1)).log().sum()

    member = odds_against(features)
    repulsion = ((member / (1 + member) + prototype / (1 + prototype)) / 2)[~same].log().sum()
    return -(attraction + repulsion) / len(features)


class CoPECE(Finetune):
    """CoPE's class-balanced replay alone, with a linear head and cross-entropy."""

    needs = Needs(stored_images=True)

    def __init__(self, setting: Setting, *, replay_size: int = 10) -> None:
        super().__init__(setting)
        self.replay_size = replay_size
        self.memory = BalancedMemory(setting.memory_size, self.generator)

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        self.descend(*self.memory.joined_with(pixels, targets, self.replay_size))
        self.memory.add(pixels, targets)

    @property
    def stored_bytes(self) -> int:
        return super().stored_bytes + self.memory.nbytes
