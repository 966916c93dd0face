"""One method, under one protocol, with one seed."""

import hashlib
import json
import random
import traceback
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from budwood.adapters import Adapter
from budwood.backbones import Backbone, choose_device, load_backbone
from budwood.baselines.base import Learner, Setting
from budwood.bench import benchmark, descent
from budwood.bench.benchmark import DataSet, Selection
from budwood.bench.measurement import Measurement, hardware
from budwood.bench.methods import MethodSpec
from budwood.bench.protocols import BaseProtocol, NamedTasks, OnePass
from budwood.bench.resuming import Snapshot, source_digest
from budwood.bench.streams import run_stream
from budwood.bench.tasks import AdapterPerTask, ExpertPerTask, TaskLearner, run_tasks
from budwood.bench.variants import matched_rank
from budwood.data import Columns
from budwood.errors import BudwoodError
from budwood.progress import Progress, silent


@dataclass(frozen=True)
class Run:
    method: MethodSpec
    protocol: BaseProtocol
    seed: int
    device: str
    inputs: tuple[str, ...]  # the fingerprints of the data and the backbone

    def key(self) -> str:
        """Equal for runs that must give the same result, wherever their inputs lie."""
        described = asdict(self)
        for field in ("name", "data", "backbone", "base"):
            described["protocol"].pop(field, None)
        kind = self.method.kind(self.protocol)
        runner = descent.train if issubclass(kind, Adapter) else run_stream
        source = source_digest(part.__module__ for part in (*kind.__mro__, runner))
        text = json.dumps([described, source, version("torch")], sort_keys=True, default=bytes.hex)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


class Inputs:
    """Data sets and backbones, each read once."""

    def __init__(self, columns: Columns, device: str, progress: Progress = silent) -> None:
        self.columns, self.device, self.progress = columns, device, progress
        self._data: dict[Selection, DataSet] = {}
        self._backbones: dict[tuple[str, int], Backbone] = {}

    def data(self, protocol: BaseProtocol) -> list[DataSet]:
        return [self._read(name, protocol) for name in protocol.data]

    def base(self, protocol: BaseProtocol) -> DataSet | None:
        name = protocol.base if isinstance(protocol, NamedTasks) else None
        return self._read(name, replace(protocol, classes=None)) if name else None

    def backbone(self, protocol: BaseProtocol) -> Backbone:
        assert protocol.backbone is not None
        key = protocol.backbone, protocol.image_size
        if key not in self._backbones:
            self._backbones[key] = load_backbone(*key, choose_device(self.device))
        return self._backbones[key]

    def fingerprints(self, protocol: BaseProtocol) -> tuple[str, ...]:
        weights = [self.backbone(protocol).fingerprint] if protocol.backbone else []
        sets = filter(None, [*self.data(protocol), self.base(protocol)])
        return (*weights, *(part.fingerprint() for s in sets for part in (s.train, s.test)))

    def _read(self, name: str, protocol: BaseProtocol) -> DataSet:
        selection = Selection.of(name, protocol, self.columns)
        if selection not in self._data:
            self._data[selection] = benchmark.read(selection, self.progress)
        return self._data[selection]


def perform(run: Run, inputs: Inputs, stage: str) -> Measurement:
    # budwood's methods draw from their own generators. A user's may not.
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(run.seed)
    snapshot = Snapshot(run.key())
    if isinstance(run.protocol, OnePass):
        (data,) = inputs.data(run.protocol)
        learner = _learner(run, run.protocol, data, inputs)
        result = run_stream(learner, data, run.protocol, stage, inputs.progress, snapshot)
    else:
        assert isinstance(run.protocol, NamedTasks)
        result = _named_tasks(run, run.protocol, inputs, stage, snapshot)
    snapshot.discard()
    result.hardware = hardware(torch.device(run.device))
    return result


def attempt(run: Run, inputs: Inputs, stage: str) -> Measurement | str:
    """The measurement, or why there is none: one method's fault must not stop the others."""
    try:
        return perform(run, inputs, stage)
    except BudwoodError as error:
        return str(error)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if run.method.name.startswith(f"{frame.filename}:")]
        last = (own or frames)[-1]
        return f"{type(error).__name__}: {error} ({Path(last.filename).name}, line {last.lineno})"


def perform_elsewhere(columns: Columns, run: Run) -> Measurement | str:
    """On a cluster's worker, which finds the data and the backbone for itself."""
    inputs = Inputs(columns, run.device)
    if inputs.fingerprints(run.protocol) != run.inputs:
        raise BudwoodError("Its copy of the data or the backbone differs from this machine's.")
    return attempt(run, inputs, run.method.name)


def _learner(run: Run, protocol: OnePass, data: DataSet, inputs: Inputs) -> Learner:
    kind = run.method.kind(protocol)
    assert issubclass(kind, Learner)
    setting = Setting(
        image_size=protocol.image_size,
        channels=protocol.channels,
        seed=run.seed,
        device=run.device,
        memory_size=protocol.memory_size if kind.needs.stored_images else 0,
        learning_rate=protocol.learning_rate,
        network=protocol.network,
        xavier=protocol.xavier,
        outputs=len(data.train.classes) if protocol.whole_head else 0,
    )
    given = {"backbone": inputs.backbone(protocol)} if kind.needs.pretraining else {}
    return kind(setting, **given, **run.method.options)


def _named_tasks(
    run: Run, protocol: NamedTasks, inputs: Inputs, stage: str, snapshot: Snapshot
) -> Measurement:
    kind, backbone = run.method.kind(protocol), inputs.backbone(protocol)
    tasks = [task for data in inputs.data(protocol) for task in data.split(protocol.tasks)]
    learner: TaskLearner
    if issubclass(kind, Adapter):
        rank, base = matched_rank(kind, backbone, len(tasks)), inputs.base(protocol)
        base_images = base.train if base else None
        learner = AdapterPerTask(kind, rank, backbone, protocol, run.seed, base_images)
    else:
        learner = ExpertPerTask(backbone, run.seed)
    return run_tasks(learner, tasks, stage, inputs.progress, snapshot)
