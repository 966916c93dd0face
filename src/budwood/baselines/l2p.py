from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.backbones import Backbone, batch_size_for, mixed_precision
from budwood.backbones.vit import ViT
from budwood.baselines.base import Needs, Setting
from budwood.baselines.built_in import TaskByTask
from budwood.baselines.parts.class_token import require_vit
from budwood.baselines.parts.classifier import GrowingHead
from budwood.baselines.parts.logs import log
from budwood.baselines.parts.modules import bytes_of

PULL = 0.1  # of the chosen keys towards their queries


class PromptPool(nn.Module):
    def __init__(self, size: int, length: int, vit: ViT, generator: torch.Generator) -> None:
        super().__init__()
        self.keys = nn.Parameter(2 * torch.rand(size, vit.width, generator=generator) - 1)
        width = len(vit.norm.weight)
        self.prompts = nn.Parameter(2 * torch.rand(size, length, width, generator=generator) - 1)

    def forward(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """For each query, the nearest keys' prompts as one run of tokens, and their cosines."""
        similarities, nearest = (F.normalize(queries) @ F.normalize(self.keys).T).topk(count)
        return self.prompts[nearest].flatten(1, 2), similarities


class Prepend(nn.Module):
    def __init__(self, tokens: Tensor) -> None:
        super().__init__()
        self.tokens = tokens

    def forward(self, image_tokens: Tensor) -> Tensor:
        return torch.cat([self.tokens, image_tokens], dim=1)


class L2P(TaskByTask):
    """Learns a pool of prompts for a frozen ViT, from which each image picks (Wang et al., 2022).

    Readings: each image chooses for itself, since a vote over the batch can leak the task; prompts
    get no position embedding. A task's images are held until it ends.
    """

    needs = Needs(boundaries=True, stored_images=True, pretraining=True, layers=True)
    test_settings: ClassVar[dict[str, float]] = {"prompt_length": 1, "learning_rate": 0.03}

    def __init__(
        self,
        setting: Setting,
        *,
        backbone: Backbone,
        pool_size: int = 10,
        prompt_length: int = 5,
        chosen: int = 5,
        epochs: int = 5,
        batch_size: int = 16,
        learning_rate: float = 0.001875,
    ) -> None:
        super().__init__(setting)
        self.backbone = require_vit(backbone, "L2P")
        self.chosen = chosen
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.pool = PromptPool(pool_size, prompt_length, self.backbone, self.generator)
        self.pool.to(setting.device)
        self.head = GrowingHead(len(self.backbone.norm.weight)).to(setting.device)

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        self.head.grow_to(len(self.classes), self.generator)
        super().step(pixels, targets)

    def learn_task(self, pixels: Tensor, targets: Tensor) -> None:
        present, targets = targets.unique(return_inverse=True)
        queries = torch.cat([self.query(few) for few in pixels.split(self.batch_size)])
        trained = [*self.pool.parameters(), *self.head.parameters()]
        optimiser = torch.optim.Adam(trained, self.learning_rate)
        for _ in range(self.epochs):
            order = torch.randperm(len(pixels), generator=self.generator)
            for rows in order.split(self.batch_size):
                prompts, similarities = self.pool(queries[rows], self.chosen)
                with mixed_precision(self.backbone.device):
                    features = self.prompted(pixels[rows], prompts)
                loss = F.cross_entropy(self.head(features)[:, present], targets[rows])
                log("loss", loss)
                (loss - PULL * similarities.sum(dim=1).mean()).backward()
                optimiser.step()
                optimiser.zero_grad()

    @torch.no_grad()
    def query(self, pixels: Tensor) -> Tensor:
        return self.backbone(pixels)

    def prompted(self, pixels: Tensor, prompts: Tensor) -> Tensor:
        """The mean of the prompts' outputs."""
        vit = self.backbone.view({"stem": nn.Sequential(self.backbone.stem, Prepend(prompts))})
        outputs = vit.later_blocks(vit.shared(pixels))
        return vit.norm(outputs[:, : prompts.shape[1]]).mean(dim=1).float()

    def scores(self, pixels: Tensor) -> Tensor:
        features = [
            self.prompted(few, self.pool(self.query(few), self.chosen)[0])
            for few in pixels.split(batch_size_for(self.backbone))
        ]
        return self.head(torch.cat(features))

    @property
    def stored_bytes(self) -> int:
        return bytes_of(self.pool) + bytes_of(self.head) + self.task.nbytes
