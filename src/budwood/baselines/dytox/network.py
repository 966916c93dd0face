import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.baselines.base import Setting
from budwood.baselines.parts.networks import Dense


class Block(nn.Module):
    """Attention and an MLP. Only the first `queries` tokens ask, and only they come out."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = Dense(width, width)
        self.key_value = Dense(width, 2 * width)
        self.merge = Dense(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), Dense(width, 4 * width), nn.GELU(), Dense(4 * width, width)
        )

    def forward(self, tokens: Tensor, queries: int | None = None) -> Tensor:
        normed = self.norm(tokens)
        parts = self.query(normed[:, :queries]), *self.key_value(normed).chunk(2, dim=2)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens[:, :queries] + self.merge(attended)
        return tokens + self.mlp(tokens)


class Encoder(nn.Module):
    """The self-attention blocks that all tasks share."""

    def __init__(self, setting: Setting, patch: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        side = math.ceil(setting.image_size / patch)
        overhang = side * patch - setting.image_size
        self.pad = nn.ZeroPad2d((0, overhang, 0, overhang))
        self.embed = nn.Conv2d(setting.channels, width, patch, stride=patch)
        self.positions = nn.Parameter(0.2 * torch.randn(side**2, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.embed(self.pad(pixels / 127.5 - 1)).flatten(2).transpose(1, 2)
        return self.blocks(patches.contiguous() + self.positions)


class Task(nn.Module):
    """All that a task adds: a token, and a head for its classes."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))


class Network(nn.Module):
    def __init__(self, setting: Setting, patch: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.width = width
        self.encoder = Encoder(setting, patch, width, heads, depth)
        self.task_attention = Block(width, heads)
        self.tasks: list[Task] = []

    def add_task(self, classes: int) -> None:
        task = Task(self.width, classes).to(self.encoder.positions.device)
        self.add_module(f"task_{len(self.tasks)}", task)
        self.tasks.append(task)

    def embeddings(self, pixels: Tensor) -> list[Tensor]:
        """What each task's token reads from the images' patches."""
        patches = self.encoder(pixels)
        tokens = (task.token.expand(len(pixels), -1, -1) for task in self.tasks)
        return [self.task_attention(torch.cat([token, patches], 1), 1)[:, 0] for token in tokens]

    def classify(self, embeddings: list[Tensor]) -> Tensor:
        pairs = zip(self.tasks, embeddings, strict=True)
        return torch.cat([task.head(embedding) for task, embedding in pairs], dim=1)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classify(self.embeddings(pixels))
