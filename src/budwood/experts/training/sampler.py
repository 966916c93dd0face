"""The batches that an adapter trains on, from a bounded pool of the shared blocks' output."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle

import torch
from torch import Tensor

from budwood.adapters import Adapter
from budwood.backbones import Backbone, batch_size_for, mixed_precision
from budwood.experts import policy
from budwood.experts.lessons import augmentation
from budwood.experts.lessons.dataset import Dataset


class BatchSampler:
    """A dataset too large for one pool is dealt into several, which take turns."""

    def __init__(
        self,
        dataset: Dataset,
        classes: Sequence[str],
        backbone: Backbone,
        adapter: Adapter,
        generator: torch.Generator,
    ) -> None:
        self.places = {name: place for place, name in enumerate(classes)}
        self.backbone, self.from_pixels = backbone, adapter.reach == "all"
        self.generator = generator

        blank = torch.zeros(1, 3, backbone.image_size, backbone.image_size, dtype=torch.uint8)
        capacity = max(
            policy.BATCH, min(policy.POOL_IMAGES, policy.POOL_BYTES // self._inputs(blank).nbytes)
        )
        shuffled = dataset.shuffled()
        pools = math.ceil(len(shuffled) / capacity)
        self.parts = [dataset.only(shuffled[first::pools]) for first in range(pools)]
        self._fill(self.parts[0], "Preparing to train")

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled passes over the dataset, without end."""
        for part in cycle(self.parts):
            if part is not self.part:
                self._fill(part)
            order = torch.randperm(len(part), generator=self.generator)
            for rows in order.tensor_split(math.ceil(len(part) / policy.BATCH)):
                rows = rows.expand(max(2, len(rows)))  # for BatchNorm
                inputs, targets = self.inputs[rows].float(), self.targets[rows]
                if not self.from_pixels:
                    inputs = self.backbone.thin(inputs, self.generator)
                yield inputs, targets

    def _fill(self, part: Dataset, stage: str | None = None) -> None:
        self.part, filled = part, 0
        self.inputs = torch.empty(0)  # lets the last pool go before the next is made
        self.targets = torch.empty(len(part), dtype=torch.long)
        for digests, pixels in part.batches(batch_size_for(self.backbone), stage):
            for row, digest in enumerate(digests):
                if augmentation.is_augmented(digest):
                    pixels[row] = augmentation.augment(pixels[row], digest)
                self.targets[filled + row] = self.places[part.labels[digest]]
            inputs = self._inputs(pixels)
            if not filled:
                self.inputs = inputs.new_empty(len(part), *inputs.shape[1:])
            self.inputs[filled : filled + len(inputs)] = inputs
            filled += len(inputs)

    @torch.no_grad()
    def _inputs(self, pixels: Tensor) -> Tensor:
        if self.from_pixels:
            return pixels
        with mixed_precision(self.backbone.device):
            return self.backbone.shared(pixels).to("cpu", torch.bfloat16)
