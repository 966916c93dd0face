"""How DyTox learns a task."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.baselines.base import Needs, Setting
from budwood.baselines.built_in import TaskByTask
from budwood.baselines.dytox.network import Network
from budwood.baselines.parts.augmentation import Augmentation
from budwood.baselines.parts.memories import Exemplars, labelled
from budwood.baselines.parts.modules import bytes_of, weights_from

WARM_UP = 0.01  # of the steps: 5 epochs in 500


class Descent:
    """AdamW on some modules, with a warm-up and a cosine decay. The rest of `network` is frozen."""

    def __init__(
        self, network: nn.Module, trained: Sequence[nn.Module], rate: float, steps: int
    ) -> None:
        network.requires_grad_(False)
        weights = nn.ModuleList(trained).requires_grad_().parameters()
        self.optimiser = torch.optim.AdamW(weights, rate, weight_decay=1e-6, fused=True)
        self.rates = (rate * schedule((step + 0.5) / steps) for step in range(steps))

    def step(self, loss: Tensor) -> None:
        self.optimiser.param_groups[0]["lr"] = next(self.rates)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()


def schedule(progress: float) -> float:
    return min(progress / WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2


DIVERGENCE_WEIGHT = 0.1
BALANCING_RATE = 0.1  # as a share of the learning rate


class DyTox(TaskByTask):
    """One transformer, with a token and a sigmoid head for each task.

    It is not single-pass: it holds a task's images and learns them when the task ends. The source
    has no MNIST run, so the sizes are those for CIFAR-100. Readings: plain self-attention stands
    in for ConViT's, and a padded crop with an optional flip for its stronger augmentation.
    """

    needs = Needs(boundaries=True, stored_images=True)
    test_settings: ClassVar[dict[str, float]] = {
        "epochs": 3,
        "balancing_epochs": 1,
        "batch_size": 32,
        "learning_rate": 0.01,
        "width": 32,
        "heads": 2,
        "depth": 1,
        "padding": 0,
    }

    def __init__(
        self,
        setting: Setting,
        *,
        epochs: int = 500,
        balancing_epochs: int = 20,
        batch_size: int = 128,
        learning_rate: float = 5e-4,
        patch: int = 4,
        width: int = 384,
        heads: int = 12,
        depth: int = 5,
        padding: int = 4,
        flip: bool = False,
    ) -> None:
        super().__init__(setting)
        self.epochs = epochs
        self.balancing_epochs = balancing_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.augment = Augmentation(padding, flip, self.generator)
        with weights_from(self.generator):
            self.network = Network(setting, patch, width, heads, depth).to(setting.device)
        self.exemplars = Exemplars(setting.memory_size)

    def learn_task(self, pixels: Tensor, targets: Tensor) -> None:
        classes = len(self.classes)
        teacher = copy.deepcopy(self.network).requires_grad_(False)
        if new := classes - len(self.exemplars.of_class):
            with weights_from(self.generator):
                self.network.add_task(new)
        self.learn(*labelled(self.exemplars.joined_with(pixels, targets, classes)), teacher)
        self.exemplars.admit(pixels, targets, classes, self.embed)
        if teacher.tasks:
            self.balance(*labelled(self.exemplars.of_class))

    def learn(self, pixels: Tensor, targets: Tensor, teacher: Network) -> None:
        """Train the shared blocks and the newest token and head."""
        network, newest = self.network, self.network.tasks[-1]
        old = len(self.classes) - newest.classes
        with weights_from(self.generator):
            auxiliary = nn.Linear(network.width, 1 + newest.classes).to(pixels.device)
        trained = [network.encoder, network.task_attention, newest, auxiliary]
        descent = Descent(network, trained, self.learning_rate, self.epochs * self.steps(pixels))
        for images, wanted in self.batches(pixels, targets, self.epochs):
            embeddings = network.embeddings(images)
            logits = network.classify(embeddings)
            loss = binary_cross_entropy(logits, wanted)
            if old:
                taught = teacher(images)[:, :old].softmax(dim=1)
                drift = F.kl_div(logits[:, :old].log_softmax(dim=1), taught, reduction="none")
                loss = loss.lerp(drift.mean(), old / len(self.classes))
                new_or_old = (wanted - old + 1).clamp(min=0)
                loss += DIVERGENCE_WEIGHT * F.cross_entropy(auxiliary(embeddings[-1]), new_or_old)
            descent.step(loss)

    def balance(self, pixels: Tensor, targets: Tensor) -> None:
        """Undo the bias towards new classes on the exemplars, with the encoder frozen."""
        trained = [self.network.task_attention, *self.network.tasks]
        rate = BALANCING_RATE * self.learning_rate
        descent = Descent(self.network, trained, rate, self.balancing_epochs * self.steps(pixels))
        for images, wanted in self.batches(pixels, targets, self.balancing_epochs):
            descent.step(binary_cross_entropy(self.network(images), wanted))

    def steps(self, pixels: Tensor) -> int:
        return math.ceil(len(pixels) / self.batch_size)

    def batches(
        self, pixels: Tensor, targets: Tensor, epochs: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        for _ in range(epochs):
            order = torch.randperm(len(pixels), generator=self.generator)
            for rows in order.split(self.batch_size):
                yield self.augment(pixels[rows]), targets[rows]

    def embed(self, pixels: Tensor) -> Tensor:
        return F.normalize(torch.cat(self.network.embeddings(pixels), dim=1))

    def scores(self, pixels: Tensor) -> Tensor:
        """Before the first task has ended, every image gets the first class."""
        return self.network(pixels) if self.network.tasks else torch.zeros(len(pixels), 1)

    @property
    def stored_bytes(self) -> int:
        return bytes_of(self.network) + self.task.nbytes + self.exemplars.nbytes


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, F.one_hot(targets, logits.shape[1]).float())
