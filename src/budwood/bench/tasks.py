"""Runs a method under the `NamedTasks` protocol, where it is always told the task."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Protocol

import torch
from safetensors.torch import load, save
from torch import nn

from budwood.adapters import Adapter
from budwood.adapters.full import Full
from budwood.adapters.packing import Packed
from budwood.backbones import Backbone, batch_size_for
from budwood.baselines.parts.modules import bytes_of
from budwood.bench import descent
from budwood.bench.benchmark import DataSet
from budwood.bench.images import Images
from budwood.bench.measurement import Measurement, Watchers
from budwood.bench.protocols import NamedTasks
from budwood.bench.variants import counted_parameters
from budwood.progress import Progress


class TaskLearner(Protocol):
    def learn(self, task: str, images: Images, stage: str, progress: Progress) -> None: ...

    def predict(self, task: str, images: Images) -> list[str]: ...

    def describe(self, result: Measurement) -> None:
        """Fill in the sizes."""


def run_tasks(learner: TaskLearner, tasks: Sequence[DataSet], watchers: Watchers) -> Measurement:
    """Each task is tested when it has been learned, and again when all have been."""

    def accuracy(number: int) -> float:
        test = tasks[number].test
        answers = learner.predict(f"task-{number}", test)
        return fmean(a == label for a, label in zip(answers, test.labels, strict=True))

    stage, progress, snapshot, logs = watchers
    learner, result = snapshot.load((learner, Measurement()))
    for number in range(len(result.matrix), len(tasks)):
        with result.learning(logs):
            learner.learn(
                f"task-{number}", tasks[number].train, f"{stage}, task {number + 1}", progress
            )
        is_last = number == len(tasks) - 1
        earlier = [accuracy(old) if is_last else None for old in range(number)]
        result.matrix.append([*earlier, accuracy(number)])
        snapshot.save((learner, result))
    learner.describe(result)
    return result


class AdapterPerTask:
    """An adapter is kept as the bytes of its file, and read back for each test."""

    def __init__(
        self,
        kind: type[Adapter],
        options: dict[str, Any],
        backbone: Backbone,
        protocol: NamedTasks,
        seed: int,
        base_images: Images | None,
    ) -> None:
        self.kind, self.options, self.backbone, self.protocol = kind, options, backbone, protocol
        self.base_images, self.rank = base_images, options["rank"]
        self.files: dict[str, bytes] = {}
        self.generator = torch.Generator().manual_seed(seed)
        self.base: Packed | None = None
        self.heads: dict[str, tuple[nn.Linear, list[str]]] = {}
        self.parameters: float = 0 if issubclass(kind, Full) else counted_parameters(backbone)

    def learn(self, task: str, images: Images, stage: str, progress: Progress) -> None:
        if self.base_images:
            self._trained(self.base_images, f"{stage}, the base", progress)
            self.base_images = None
        boost = self.protocol.score_boosts[len(self.heads)] if self.protocol.score_boosts else 1
        adapter, head = self._trained(images, stage, progress, boost)
        self.files[task] = save(adapter.pack())
        self.heads[task] = head, images.classes
        self.parameters += sum(tensor.numel() for tensor in head.parameters())

    @torch.no_grad()
    def predict(self, task: str, images: Images) -> list[str]:
        adapter = self.kind.unpack(self.backbone, load(self.files[task]), self.base)
        network, (head, classes) = adapter.attach(self.backbone), self.heads[task]
        batches = images.batches(batch_size_for(self.backbone))
        logits = torch.cat([head(network(batch.pixels)) for batch in batches])
        return [classes[index] for index in logits.argmax(dim=1).tolist()]

    def describe(self, result: Measurement) -> None:
        files = sum(map(len, self.files.values()))
        result.stored_bytes = files + sum(bytes_of(head) for head, _ in self.heads.values())
        result.parameters, result.rank = self.parameters, self.rank

    def _trained(
        self, images: Images, stage: str, progress: Progress, boost: float = 1
    ) -> tuple[Adapter, nn.Linear]:
        adapter = self.kind(self.backbone, generator=self.generator, base=self.base, **self.options)
        head = descent.train(
            adapter, self.backbone, images, self.protocol, self.generator, stage, progress, boost
        )
        self.rank = adapter.rank if adapter.has_rank else None
        self.parameters += adapter.parameter_count
        if (base := adapter.new_base()) is not None:
            self.base, self.files["base"] = base, save(base)
        return adapter, head
