"""One method, under one protocol, with one seed."""

import hashlib
import json
import random
import re
import traceback
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from budwood.adapters import Adapter
from budwood.backbones import Backbone, choose_device, load_backbone
from budwood.baselines.base import Learner, Setting
from budwood.baselines.parts.class_token import as_published
from budwood.bench import benchmark
from budwood.bench.benchmark import DataSet, Selection
from budwood.bench.experts import EveryView, ExpertPerTask
from budwood.bench.features import Frozen, identity
from budwood.bench.measurement import Measurement, Watchers, hardware
from budwood.bench.methods import MethodSpec
from budwood.bench.protocols import BaseProtocol, NamedTasks, OnePass
from budwood.bench.resuming import Snapshot, source_digest
from budwood.bench.streams import run_stream
from budwood.bench.tasks import AdapterPerTask, run_tasks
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
    inputs: tuple[str, ...]  # the fingerprints of the data and of every pretrained network

    @cached_property
    def name(self) -> str:
        """Equal for runs that must give the same result, wherever their inputs lie."""
        described = asdict(self)
        for field in ("name", "data", "backbone", "base"):
            described["protocol"].pop(field, None)
        runner = run_tasks if isinstance(self.protocol, NamedTasks) else run_stream
        parts = *self.method.kind(self.protocol).__mro__, runner, Frozen
        source = source_digest(part.__module__ for part in parts)
        text = json.dumps([described, source, version("torch")], sort_keys=True, default=bytes.hex)
        method = re.sub(r"[^\w+-]", "", self.method.name.rpartition(":")[2])
        return f"{method}-seed{self.seed}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"


class Inputs:
    """Data sets and backbones, each read once."""

    def __init__(self, columns: Columns, device: str, progress: Progress = silent) -> None:
        self.columns, self.device, self.progress = columns, device, progress
        self._data: dict[Selection, DataSet] = {}
        self._backbones: dict[tuple[str, int], Backbone] = {}

    def data(self, protocol: BaseProtocol) -> list[DataSet]:
        sets = [protocol.data] if protocol.by_domain else [(name,) for name in protocol.data]
        return [self._read(Selection.of(names, protocol)) for names in sets]

    def base(self, protocol: BaseProtocol) -> DataSet | None:
        name = protocol.base if isinstance(protocol, NamedTasks) else None
        return self._read(Selection.of((name,), replace(protocol, classes=None))) if name else None

    def backbone(self, protocol: BaseProtocol) -> Backbone:
        assert protocol.backbone is not None
        key = protocol.backbone, protocol.image_size
        if key not in self._backbones:
            self._backbones[key] = load_backbone(*key, choose_device(self.device))
        return self._backbones[key]

    def layers(self, kind: type, protocol: BaseProtocol) -> Backbone:
        """The backbone itself, giving the features that the protocol allows."""
        gets_all = protocol.features == "all" or issubclass(kind, EveryView)
        return self.backbone(protocol) if gets_all else as_published(self.backbone(protocol))

    def networks(self, kind: type, protocol: BaseProtocol) -> dict[str, str]:
        """The fingerprint of each pretrained network that a method gets, by its name."""
        if not protocol.backbone:
            return {}
        backbone = self.backbone(protocol)
        second = kind.second_network(backbone) if issubclass(kind, EveryView) else {}
        return {protocol.backbone: identity(backbone), **second}

    def fingerprints(self, kind: type, protocol: BaseProtocol) -> tuple[str, ...]:
        sets = filter(None, [*self.data(protocol), self.base(protocol)])
        return (*self.networks(kind, protocol).values(), *(each.fingerprint for each in sets))

    def _read(self, selection: Selection) -> DataSet:
        if selection not in self._data:
            self._data[selection] = benchmark.read(selection, self.columns, self.progress)
        return self._data[selection]


def perform(run: Run, inputs: Inputs, stage: str, logs: Path) -> Measurement:
    protocol, data, snapshot = run.protocol, inputs.data(run.protocol), Snapshot(run.name)
    if not run.method.needs(protocol).only_features:
        for each in filter(None, [*data, inputs.base(protocol)]):
            _ = each.train.between(0, 1).pixels  # Decode now, outside the method's time.
    # budwood's methods draw from their own generators. A user's may not.
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(run.seed)
    watchers = Watchers(stage, inputs.progress, snapshot, logs / run.name)
    if isinstance(protocol, OnePass):
        result = _stream(run, protocol, inputs, watchers)
    else:
        assert isinstance(protocol, NamedTasks)
        result = _named_tasks(run, protocol, inputs, watchers)
    snapshot.discard()
    result.hardware = hardware(torch.device(run.device))
    result.order = [name for each in data for name in each.order(protocol.class_order, run.seed)]
    return result


def attempt(run: Run, inputs: Inputs, stage: str, logs: Path) -> Measurement | str:
    """The measurement, or why there is none: one method's fault must not stop the others."""
    try:
        return perform(run, inputs, stage, logs)
    except BudwoodError as error:
        return str(error)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if run.method.name.startswith(f"{frame.filename}:")]
        last = (own or frames)[-1]
        return f"{type(error).__name__}: {error} ({Path(last.filename).name}, line {last.lineno})"


def perform_elsewhere(columns: Columns, logs: Path, run: Run) -> Measurement | str:
    """On a cluster's worker, which finds the data and the backbone for itself."""
    inputs = Inputs(columns, run.device)
    if inputs.fingerprints(run.method.kind(run.protocol), run.protocol) != run.inputs:
        raise BudwoodError("Its copy of the data or the backbone differs from this machine's.")
    return attempt(run, inputs, run.method.name, logs)


def _stream(run: Run, protocol: OnePass, inputs: Inputs, watchers: Watchers) -> Measurement:
    kind, (data,) = run.method.kind(protocol), inputs.data(protocol)
    assert issubclass(kind, Learner)
    setting = Setting(
        image_size=protocol.image_size,
        channels=protocol.channels,
        seed=run.seed,
        device=run.device,
        memory_size=protocol.memory_size if kind.needs.stored_images else 0,
        learning_rate=protocol.learning_rate,
        network=protocol.network,
        hidden=protocol.hidden,
        xavier=protocol.xavier,
        outputs=len(data.train.classes) if protocol.whole_head else 0,
    )
    options, frozen = dict(run.method.options), None
    if kind.needs.layers:  # A copy, since the method may train it.
        options["backbone"] = deepcopy(inputs.layers(kind, protocol))
    elif kind.needs.pretraining:
        options["backbone"] = frozen = Frozen(inputs.backbone(protocol), protocol.features)
        frozen.prepare(data.train, inputs.progress)
        frozen.prepare(data.test, inputs.progress)
    result = run_stream(kind(setting, **options), data, protocol, watchers)
    if frozen:
        frozen.store.save()
    return result


def _named_tasks(run: Run, protocol: NamedTasks, inputs: Inputs, watchers: Watchers) -> Measurement:
    kind, options = run.method.kind(protocol), run.method.options
    backbone, base = inputs.layers(kind, protocol), inputs.base(protocol)
    tasks = [task for data in inputs.data(protocol) for task in data.split(protocol, run.seed)]
    if issubclass(kind, ExpertPerTask):
        return run_tasks(kind(backbone=backbone, seed=run.seed, **options), tasks, watchers)
    assert issubclass(kind, Adapter)
    options = {"rank": matched_rank(kind, backbone, len(tasks)), **options}
    learner = AdapterPerTask(
        kind, options, backbone, protocol, run.seed, base.train if base else None
    )
    return run_tasks(learner, tasks, watchers)
