"""Runs a method under the `NamedTasks` protocol, where it is always told the task."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Protocol

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from budwood.adapters import Adapter
from budwood.adapters.full import Full
from budwood.adapters.packing import Packed
from budwood.backbones import Backbone, batch_size_for
from budwood.baselines.parts.class_token import published_features
from budwood.baselines.parts.modules import bytes_of
from budwood.bench import descent
from budwood.bench.benchmark import DataSet
from budwood.bench.experts import best_labels
from budwood.bench.images import Images
from budwood.bench.measurement import Measurement
from budwood.bench.protocols import NamedTasks
from budwood.experts.dataset import Dataset
from budwood.experts.ensemble import Ensemble
from budwood.experts.learning import EnsembleUpdate
from budwood.experts.policy import TrainingOptions
from budwood.progress import Progress
from budwood.store.ensemble import contents_of


class TaskLearner(Protocol):
    def learn(self, task: str, images: Images, stage: str) -> None: ...

    def predict(self, task: str, images: Images) -> list[str]: ...

    def describe(self, result: Measurement) -> None:
        """Fill in the sizes."""


def run_tasks(learner: TaskLearner, tasks: Sequence[DataSet], stage: str) -> Measurement:
    """Each task is tested when it has been learned, and again when all have been."""

    def accuracy(number: int) -> float:
        test = tasks[number].test
        answers = learner.predict(f"task-{number}", test)
        return fmean(a == label for a, label in zip(answers, test.labels, strict=True))

    result = Measurement()
    for number, task in enumerate(tasks):
        with result.timing():
            learner.learn(f"task-{number}", task.train, f"{stage}, task {number + 1}")
        is_last = number == len(tasks) - 1
        earlier = [accuracy(old) if is_last else None for old in range(number)]
        result.matrix.append([*earlier, accuracy(number)])
    learner.describe(result)
    return result


class AdapterPerTask:
    """An adapter waits in `folder`, and is read back for each test: its file is what is scored."""

    def __init__(
        self,
        kind: type[Adapter],
        rank: int | None,
        backbone: Backbone,
        protocol: NamedTasks,
        seed: int,
        folder: Path,
        progress: Progress,
    ) -> None:
        self.kind, self.rank, self.backbone, self.protocol = kind, rank, backbone, protocol
        self.folder, self.progress = folder, progress
        self.generator = torch.Generator().manual_seed(seed)
        self.base: Packed | None = None
        self.heads: dict[str, tuple[nn.Linear, list[str]]] = {}
        self.parameters: float = 0 if issubclass(kind, Full) else frozen_parameters(backbone)

    def learn_base(self, images: Images, stage: str) -> None:
        self._trained(images, stage)

    def learn(self, task: str, images: Images, stage: str) -> None:
        boosts = self.protocol.score_boosts
        adapter, head = self._trained(images, stage, boosts[len(self.heads)] if boosts else 1)
        save_file(adapter.pack(), self.folder / task)
        self.heads[task] = head, images.classes
        self.parameters += sum(tensor.numel() for tensor in head.parameters())

    @torch.no_grad()
    def predict(self, task: str, images: Images) -> list[str]:
        adapter = self.kind.unpack(self.backbone, load_file(self.folder / task), self.base)
        network, (head, classes) = adapter.attach(self.backbone), self.heads[task]
        batches = images.batches(batch_size_for(self.backbone))
        logits = torch.cat([head(published_features(network, batch.pixels)) for batch in batches])
        return [classes[index] for index in logits.argmax(dim=1).tolist()]

    def describe(self, result: Measurement) -> None:
        files = sum(file.stat().st_size for file in self.folder.iterdir())
        result.stored_bytes = files + sum(bytes_of(head) for head, _ in self.heads.values())
        result.parameters, result.rank = self.parameters, self.rank

    def _trained(self, images: Images, stage: str, boost: float = 1) -> tuple[Adapter, nn.Linear]:
        adapter = self.kind(self.backbone, rank=self.rank, generator=self.generator, base=self.base)
        head = descent.train(
            adapter,
            self.backbone,
            images,
            self.protocol,
            self.generator,
            stage,
            self.progress,
            boost,
        )
        self.rank = adapter.rank if adapter.has_rank else None
        self.parameters += adapter.parameter_count
        if (base := adapter.new_base()) is not None:
            self.base = base
            save_file(base, self.folder / "base")
        return adapter, head


class ExpertPerTask:
    """`learn --task` with its defaults. The protocol's epochs and rates are not for it."""

    def __init__(self, backbone: Backbone, seed: int, progress: Progress) -> None:
        self.ensemble, self.options, self.progress = (
            Ensemble(backbone),
            TrainingOptions(seed=seed),
            progress,
        )

    def learn(self, task: str, images: Images, stage: str) -> None:
        self.progress(stage, 0, 1)
        views = [images.store[row] for row in images.rows.tolist()]
        EnsembleUpdate(self.ensemble).learn(Dataset.of(views, images.labels), task, self.options)
        self.progress(stage, 1, 1)

    def predict(self, task: str, images: Images) -> list[str]:
        batches = images.batches(batch_size_for(self.ensemble.backbone))
        return [
            label for batch in batches for label in best_labels(self.ensemble, batch.pixels, task)
        ]

    def describe(self, result: Measurement) -> None:
        """As for the adapters, only what prediction needs is counted."""
        records = contents_of(self.ensemble).experts
        result.stored_bytes = sum(file.size for r in records for file in r.inference.values())
        result.experts = len(records)


def frozen_parameters(backbone: Backbone) -> int:
    """The paper leaves BatchNorm out of a backbone's size."""
    uncounted = {p for norm in backbone.batch_norms("all").values() for p in norm.parameters()}
    return sum(p.numel() for p in backbone.parameters() if p not in uncounted)
