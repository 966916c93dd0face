"""The batches that an adapter trains on, from a bounded pool of the shared blocks' output."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle

import torch
from torch import Tensor

from budwood.adapters import Adapter
from budwood.backbones import Backbone, batch_size_for, mixed_precision
from budwood.experts import camera
from budwood.experts.lesson import Lesson
from budwood.experts.rehearsal import StandIns

BATCH = 32
STAND_INS = 14  # of each batch, when old classes are rehearsed
POOL_BYTES = 400_000_000
POOL_IMAGES = 2560


class Practice:
    """A lesson too large for one pool is dealt into several, which take turns."""

    def __init__(
        self,
        lesson: Lesson,
        classes: Sequence[str],
        backbone: Backbone,
        adapter: Adapter,
        stand_ins: StandIns | None,
        generator: torch.Generator,
    ) -> None:
        self.places = {name: place for place, name in enumerate(classes)}
        self.backbone, self.from_pixels = backbone, adapter.reach == "all"
        self.stand_ins, self.generator = stand_ins, generator
        self.fresh = BATCH - STAND_INS if stand_ins else BATCH

        blank = torch.zeros(1, 3, backbone.image_size, backbone.image_size, dtype=torch.uint8)
        capacity = max(BATCH, min(POOL_IMAGES, POOL_BYTES // self._inputs(blank).nbytes))
        shuffled = lesson.shuffled()
        pools = math.ceil(len(shuffled) / capacity)
        self.parts = [lesson.only(shuffled[first::pools]) for first in range(pools)]
        self._fill(self.parts[0], "Preparing to train")

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled passes over the lesson, without end."""
        for part in cycle(self.parts):
            if part is not self.part:
                self._fill(part)
            order = torch.randperm(len(part), generator=self.generator)
            for rows in order.tensor_split(math.ceil(len(part) / self.fresh)):
                inputs, targets = self._batch(rows.expand(max(2, len(rows))))  # for BatchNorm
                if not self.from_pixels:
                    inputs = self.backbone.thin(inputs, self.generator)
                yield inputs, targets

    def probes(self, batches: int) -> Iterator[Tensor]:
        """Whole inputs, stand-ins first, on which to compare two adapters."""
        for _ in range(batches if self.stand_ins else 0):
            yield self._stand_ins(BATCH)[0]
        rows = torch.randperm(len(self.part), generator=self.generator)[: batches * BATCH // 2]
        yield from (self.inputs[few].float() for few in rows.split(BATCH))

    def _batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        inputs, targets = self.inputs[rows].float(), self.targets[rows]
        if self.stand_ins is None:
            return inputs, targets
        old_inputs, old_targets = self._stand_ins(STAND_INS)
        return torch.cat([inputs, old_inputs]), torch.cat([targets, old_targets])

    def _stand_ins(self, count: int) -> tuple[Tensor, Tensor]:
        assert self.stand_ins
        rows = torch.randint(len(self.part), (count,), generator=self.generator)
        means = torch.stack([self.means[target] for target in self.targets[rows].tolist()])
        return self.stand_ins.draw(self.inputs[rows].float() - means)

    def _fill(self, part: Lesson, stage: str | None = None) -> None:
        self.part, filled = part, 0
        self.inputs = torch.empty(0)  # lets the last pool go before the next is made
        self.targets = torch.empty(len(part), dtype=torch.long)
        for digests, pixels in part.batches(batch_size_for(self.backbone), stage):
            for row, digest in enumerate(digests):
                if camera.is_retaken(digest):
                    pixels[row] = camera.retake(pixels[row], digest)
                self.targets[filled + row] = self.places[part.labels[digest]]
            inputs = self._inputs(pixels)
            if not filled:
                self.inputs = inputs.new_empty(len(part), *inputs.shape[1:])
            self.inputs[filled : filled + len(inputs)] = inputs
            filled += len(inputs)
        self.means = {
            target: self.inputs[self.targets == target].mean(dim=0)
            for target in (self.targets.unique().tolist() if self.stand_ins else [])
        }

    @torch.no_grad()
    def _inputs(self, pixels: Tensor) -> Tensor:
        if self.from_pixels:
            return pixels
        with mixed_precision(self.backbone.device):
            return self.backbone.shared(pixels).to("cpu", torch.bfloat16)
