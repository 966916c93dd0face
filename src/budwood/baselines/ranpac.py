import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.backbones import Backbone, batch_size_for, mixed_precision
from budwood.backbones.vit import Block
from budwood.baselines.base import Needs, Setting
from budwood.baselines.built_in import TaskByTask
from budwood.baselines.parts.class_token import require_vit
from budwood.baselines.parts.modules import bytes_of, weights_from

RIDGES = [10.0**power for power in range(-8, 9)]
BOTTLENECK, BRANCH_SCALE, DROPOUT = 64, 0.1, 0.1


class Bottleneck(nn.Module):
    """AdaptFormer's branch (Chen et al., 2022), which starts at zero."""

    def __init__(self, width: int, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator
        with weights_from(generator):
            self.down, self.up = nn.Linear(width, BOTTLENECK), nn.Linear(BOTTLENECK, width)
        for tensor in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(tensor)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.down(x).relu()
        if self.training:
            kept = torch.rand(narrow.shape, generator=self.generator) >= DROPOUT
            narrow = narrow * kept.to(x.device) / (1 - DROPOUT)
        return BRANCH_SCALE * self.up(narrow)


class AdaptedBlock(nn.Module):
    """A frozen block with the branch beside its MLP."""

    def __init__(self, block: Block, branch: nn.Module) -> None:
        super().__init__()
        self.block, self.branch = block, branch

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        x = x + block.scale1(block.attention(block.norm1(x)))
        return x + block.scale2(block.mlp(block.norm2(x))) + self.branch(x)


class FrozenRanPAC(TaskByTask):
    """Ridge regression on a wide random projection of frozen features (McDonnell et al., 2023).

    A task's images are held until it ends.
    """

    needs = Needs(boundaries=True, stored_images=True, pretraining=True, only_features=True)
    test_settings: ClassVar[dict[str, float]] = {"width": 200}

    def __init__(self, setting: Setting, *, backbone: Backbone, width: int = 10_000) -> None:
        super().__init__(setting)
        self.backbone = backbone
        projection = torch.randn(backbone.width, width, generator=self.generator)
        self.projection = projection.to(setting.device)
        self.gram = self.projection.new_zeros(width, width)
        self.totals = self.projection.new_zeros(width, 0)
        self.weights = self.projection.new_zeros(width, 1)  # the first class, until a task ends

    def learn_task(self, pixels: Tensor, targets: Tensor) -> None:
        classes, known = len(self.classes), self.totals.shape[1]
        hidden, wanted = self.project(pixels), F.one_hot(targets, classes).float()
        self.gram.addmm_(hidden.T, hidden)
        self.totals = F.pad(self.totals, (0, classes - known)) + hidden.T @ wanted

        order = torch.randperm(len(pixels), generator=self.generator)
        # A smaller ridge would drown in the rounding of a float32 G.
        least = torch.finfo().eps * float(self.gram.diagonal().sum())
        regularised = self.gram.clone()
        regularised.diagonal().add_(max(least, best_ridge(hidden[order], wanted[order])))
        self.weights = torch.linalg.solve(regularised, self.totals)

    @torch.no_grad()
    def project(self, pixels: Tensor) -> Tensor:
        batches = pixels.split(batch_size_for(self.backbone))
        return (torch.cat([self.backbone(few) for few in batches]) @ self.projection).relu()

    def scores(self, pixels: Tensor) -> Tensor:
        return self.project(pixels) @ self.weights

    @property
    def stored_bytes(self) -> int:
        tensors = (self.projection, self.gram, self.totals, self.weights)
        return sum(tensor.nbytes for tensor in tensors) + self.task.nbytes


class RanPAC(FrozenRanPAC):
    """The whole method, in which an adapter first learns the first task."""

    needs = Needs(boundaries=True, stored_images=True, pretraining=True, layers=True)
    test_settings: ClassVar[dict[str, float]] = {"width": 200, "epochs": 1}

    def __init__(
        self,
        setting: Setting,
        *,
        backbone: Backbone,
        width: int = 10_000,
        epochs: int = 20,
        batch_size: int = 48,
        learning_rate: float = 0.01,
    ) -> None:
        super().__init__(setting, backbone=backbone, width=width)
        self.token_width = len(require_vit(backbone, "RanPAC's adapter").norm.weight)
        self.epochs, self.batch_size, self.learning_rate = epochs, batch_size, learning_rate
        self.branches = nn.ModuleList()

    def learn_task(self, pixels: Tensor, targets: Tensor) -> None:
        if not self.branches:
            self.adapt(pixels, targets)
        super().learn_task(pixels, targets)

    def adapt(self, pixels: Tensor, targets: Tensor) -> None:
        """Train the branches through a cosine head, which is then thrown away."""
        width, device = self.token_width, self.backbone.device
        blocks = {path: b for path, b in self.backbone.named_modules() if isinstance(b, Block)}
        self.branches.extend(Bottleneck(width, self.generator).to(device) for _ in blocks)
        adapted = map(AdaptedBlock, blocks.values(), self.branches)
        self.backbone = self.backbone.view(dict(zip(blocks, adapted, strict=True)))
        with weights_from(self.generator):
            head = nn.Linear(self.backbone.width, len(self.classes), bias=False).to(device)
        sharpness = nn.Parameter(torch.ones((), device=device))

        trained = [*self.branches.parameters(), head.weight, sharpness]
        optimiser = torch.optim.SGD(trained, self.learning_rate, momentum=0.9, weight_decay=5e-4)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.epochs)
        for _ in range(self.epochs):
            order = torch.randperm(len(pixels), generator=self.generator)
            for rows in order.split(self.batch_size):
                with mixed_precision(device):
                    features = self.backbone(pixels[rows])
                logits = sharpness * F.normalize(features) @ F.normalize(head.weight).T
                F.cross_entropy(logits, targets[rows]).backward()
                optimiser.step()
                optimiser.zero_grad()
            schedule.step()
        self.branches.eval().requires_grad_(False)

    @property
    def stored_bytes(self) -> int:
        return super().stored_bytes + bytes_of(self.branches)


def best_ridge(hidden: Tensor, wanted: Tensor) -> float:
    """The λ under which a fit to the first four fifths of the rows errs least on the rest."""
    cut = math.ceil(0.8 * len(hidden))
    hidden, wanted = hidden.cpu().double(), wanted.cpu().double()
    # In the dual form, one decomposition serves every λ.
    variances, axes = torch.linalg.eigh(hidden[:cut] @ hidden[:cut].T)
    asked, taught = hidden[cut:] @ hidden[:cut].T @ axes, axes.T @ wanted[:cut]

    def error(ridge: float) -> float:
        outputs = (asked / (variances.clamp(min=0) + ridge)) @ taught
        return float((outputs - wanted[cut:]).square().sum())

    return min(RIDGES, key=error)
