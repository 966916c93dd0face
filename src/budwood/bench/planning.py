"""From a suite, a profile and the user's choices to the rows of one table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from budwood.adapters.mask_rkr import MaskRKR
from budwood.adapters.piggyback import Piggyback
from budwood.backbones.files import full_name
from budwood.baselines.base import Needs
from budwood.bench.benchmark import DataSet
from budwood.bench.catalogue import ORIGINALS
from budwood.bench.methods import MethodSpec
from budwood.bench.protocols import BaseProtocol, NamedTasks, OnePass
from budwood.bench.runs import Inputs, Run
from budwood.bench.suites import SUITES, Profile, Published, Suite
from budwood.config import LARGEST_NATIVE_SIZE, PATCHES
from budwood.errors import BudwoodError, DataError
from budwood.wording import counted

# A profile may lower these, but never raise them above the protocol's.
LIMITS = ("train_per_class", "image_size", "memory_size")
WORDING = {
    "data": "data",
    "tasks": "tasks",
    "classes": "classes",
    "image_size": "image size",
    "backbone": "backbone",
    "train_per_class": "training images per class",
    "test_per_class": "test images per class",
    "memory_size": "memory",
    "epochs": "epochs",
    "base": "data for the base",
}


@dataclass(frozen=True)
class Request:
    """What is left as None is the profile's to decide."""

    suite: str
    profile: str = "smoke"
    methods: Sequence[str] = ()
    seeds: int | None = None
    backbone: str | None = None
    data: Sequence[str] = ()
    base: str | None = None
    tasks: int | None = None
    epochs: int | None = None
    per_class: int | None = None
    image_size: int | None = None


@dataclass(frozen=True)
class Row:
    name: str
    runs: list[Run]  # one for each seed
    needs: Needs
    published: Published | None
    differences: list[str]  # from the protocol and the data of the source


def plan(request: Request, inputs: Inputs) -> list[Row]:
    """It reads all the inputs, so that any refusal comes before the long work."""
    if request.suite not in SUITES:
        raise BudwoodError(
            f"There is no suite '{request.suite}'. Choose from: {', '.join(SUITES)}."
        )
    suite = SUITES[request.suite]
    if not (suite.protocol.data or request.data):
        raise BudwoodError(f"{request.suite} runs on your own images. Name them with --data.")
    if isinstance(suite.protocol, OnePass) and len(request.data) > 1:
        raise BudwoodError(f"{request.suite} is a stream of one data set. Give --data once.")
    profile = suite.profiles[request.profile]
    names = dict.fromkeys(request.methods or profile.methods or suite.methods)
    outlines = [Outline(name, suite, profile, request) for name in names]
    return [outline.row(inputs) for outline in outlines]


class Outline:
    """A row before its data has been read."""

    def __init__(self, name: str, suite: Suite, profile: Profile, request: Request) -> None:
        self.name, self.suite, self.request = name, suite, request
        method = MethodSpec.named(name)
        self.seeds = request.seeds or (1 if name in profile.slow else profile.seeds)
        self.source_options = {**suite.options.get(method.name, {}), **method.options}
        self.method = replace(
            method, options={**self.source_options, **profile.options.get(method.name, {})}
        )

        source = suite.own_protocols.get(name, suite.protocol)
        backbone = _backbone(request, source, profile)
        self.needs = method.needs(replace(source, backbone=backbone))
        if backbone and any(backbone in row for row in suite.published.values()):
            source = replace(source, backbone=backbone)  # The source has a column for it.
        if suite.protocol.backbone and not self.needs.pretraining:
            source = replace(source, backbone=None, image_size=LARGEST_NATIVE_SIZE)
        self.source = source

        protocol = _limited(source, profile.changes)
        if self.needs.pretraining and backbone != profile.changes.get(
            "backbone", suite.protocol.backbone
        ):
            protocol = _limited(protocol, profile.for_other_backbones)
        protocol = replace(protocol, backbone=backbone if self.needs.pretraining else None)
        self.protocol = self._as_requested(protocol)
        self._check()

    def row(self, inputs: Inputs) -> Row:
        protocol, data = self.protocol, inputs.data(self.protocol)
        classes = min(len(each.train.classes) for each in data)
        if self.request.tasks is None:
            protocol = replace(protocol, tasks=min(protocol.tasks, classes // 2))
        elif protocol.tasks > classes:
            raise DataError(f"{counted(classes, 'class')} cannot make {protocol.tasks} tasks.")
        if self.suite.memory_fits_one_task:
            largest = max(len(task.train) for each in data for task in each.split(protocol.tasks))
            protocol = _limited(protocol, {"memory_size": largest})
        lost_classes = any(each.has_more_classes for each in data)
        in_effect = protocol if lost_classes else replace(protocol, classes=None)
        departures = list(self._departures(in_effect))
        if isinstance(protocol, NamedTasks) and (boosts := self._score_boosts(protocol, data)):
            protocol = replace(protocol, score_boosts=boosts)
            factors = " to ".join(dict.fromkeys(f"{b:.3g}" for b in (min(boosts), max(boosts))))
            departures.append(
                f"mask scores' rate: {factors} times 1e-4, to make up for fewer steps"
            )
            if self.method.name == "piggyback":
                departures.append("mask scores' start: spread over 0.005 to 0.025 (not 0.01)")
        fingerprints = inputs.fingerprints(protocol)
        runs = [
            Run(self.method, protocol, s, inputs.device, fingerprints) for s in range(self.seeds)
        ]

        column = {} if self.request.data else self.suite.published.get(self.name, {})
        keys = self.method.name, protocol.backbone or "", *protocol.data
        differences = [
            *departures,
            *(note for each in data for note in each.differences),
            *(note for key in keys for note in self.suite.caveats.get(key, ())),
        ]
        published = column.get(protocol.backbone) or column.get(None)
        return Row(self.name, runs, self.needs, published, differences)

    def _score_boosts(self, protocol: NamedTasks, data: Sequence[DataSet]) -> tuple[float, ...]:
        """The root of full steps over actual steps: at the published rate, few bits would flip.

        Noise moves a score by about rate·√steps. The whole ratio would flip so many bits by
        chance that the features are lost.
        """
        assert isinstance(self.source, NamedTasks)
        if not issubclass(self.method.kind(protocol), Piggyback | MaskRKR):
            return ()
        boosts = tuple(
            math.sqrt(max(1, self.source.steps(task.full_size) / protocol.steps(len(task.train))))
            for each in data
            for task in each.split(protocol.tasks)
        )
        return boosts if max(boosts) > 1 else ()

    def _as_requested(self, protocol: BaseProtocol) -> BaseProtocol:
        request = self.request
        chosen: dict[str, Any] = {
            "tasks": request.tasks,
            "train_per_class": request.per_class,
            "image_size": request.image_size,
        }
        if request.data:
            chosen["data"] = tuple(map(_absolute, request.data))
        if isinstance(protocol, NamedTasks):
            chosen["epochs"] = request.epochs
            if request.base is not None and issubclass(self.method.kind(protocol), MaskRKR):
                is_known = request.base in ORIGINALS
                chosen["base"] = request.base if is_known else _absolute(request.base)
        return replace(protocol, **{name: v for name, v in chosen.items() if v is not None})

    def _check(self) -> None:
        if self.needs.pretraining and not self.protocol.backbone:
            raise BudwoodError(
                f"{self.name} needs a pretrained backbone. Name one with --backbone."
            )
        is_fuzzy = isinstance(self.protocol, OnePass) and self.protocol.fuzziness
        if is_fuzzy and (self.needs.boundaries or self.needs.task_ids):
            raise BudwoodError(f"{self.name} needs task boundaries, which a fuzzy stream lacks.")

    def _departures(self, protocol: BaseProtocol) -> Iterator[str]:
        for field in fields(protocol):
            ours, theirs = getattr(protocol, field.name), getattr(self.source, field.name)
            if ours == theirs or field.name == "name" or (field.name == "data" and not theirs):
                continue
            contrast = "" if theirs is None else f" (not {_shown(theirs)})"
            yield f"{WORDING[field.name]}: {_shown(ours)}{contrast}"
        for name, value in self.method.options.items():
            if value != self.source_options.get(name, self.method.default(name, protocol)):
                yield f"{name}={value}"
        has_base = issubclass(self.method.kind(protocol), MaskRKR)
        if has_base and isinstance(protocol, NamedTasks) and protocol.base is None:
            yield "task 1 is plain RKR and trains the base, not ImageNet as in the paper's text"


def _backbone(request: Request, protocol: BaseProtocol, profile: Profile) -> str | None:
    if request.backbone is None:
        return profile.changes.get("backbone", protocol.backbone)
    return None if request.backbone == PATCHES else full_name(request.backbone)


def _limited(protocol: BaseProtocol, changes: Mapping[str, Any]) -> BaseProtocol:
    limits = {
        name: min(changes[name], getattr(protocol, name) or changes[name])
        for name in LIMITS
        if name in changes
    }
    return replace(protocol, **{**changes, **limits})


def _absolute(path: str) -> str:
    if not path:
        raise DataError("The path is empty.")
    return str(Path(path).absolute())


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value)
    return "none" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
