"""From a method's name on the command line to its class."""

import hashlib
import math
import os
import sys
from dataclasses import dataclass, field
from functools import cache
from inspect import isabstract, signature
from pathlib import Path
from types import ModuleType

from budwood.adapters import ADAPTERS, Adapter
from budwood.baselines.base import Learner, Needs
from budwood.baselines.dssae.leaks import GrownAtBoundaries, RoutedByTask
from budwood.baselines.l2p import L2P
from budwood.baselines.ranpac import RanPAC
from budwood.baselines.registry import LEARNERS
from budwood.bench import variants
from budwood.bench.experts import PretrainedExperts, StreamingExperts
from budwood.bench.protocols import BaseProtocol, NamedTasks
from budwood.errors import BudwoodError
from budwood.wording import cause

Kind = type[Learner] | type[Adapter]

FOR_STREAMS: dict[str, Kind] = {
    "experts": StreamingExperts,
    **LEARNERS,
    "dssae-boundaries": GrownAtBoundaries,
    "dssae-per-task": RoutedByTask,
    "l2p": L2P,
    "ranpac": RanPAC,
}
FOR_TASKS: dict[str, Kind] = {
    "experts": PretrainedExperts,
    "sign-rkr": ADAPTERS["sign-rkr"],
    "sign-rkr-k+": variants.LargerSignRKR,
    "head": ADAPTERS["head"],
    "full": variants.PublishedFull,
    "rkr": variants.PublishedRKR,
    "piggyback": variants.PublishedPiggyback,
    "mask-rkr": variants.PublishedMaskRKR,
    "mask-rkr-k+": variants.LargerMaskRKR,
    "mask-lm": variants.MaskedLM,
    "mask-rm": variants.MaskedRM,
    "mask-lm-rm": variants.MaskedLMRM,
    "mask-f": variants.MaskedF,
    "mask-lm-f": variants.MaskedLMF,
    "mask-rm-f": variants.MaskedRMF,
    "mask-product": variants.ProductMaskRKR,
}
TOLD_THE_TASK = Needs(task_ids=True, boundaries=True, pretraining=True)


@dataclass(frozen=True)
class MethodSpec:
    """Plain data, so that it can be hashed and sent to another machine."""

    name: str
    options: dict[str, float] = field(default_factory=dict)
    source: bytes | None = None  # of a user's file

    @classmethod
    def named(cls, name: str) -> "MethodSpec":
        """`er`, `dssae@30` for DSSAE with λ = 30, or `mine.py:MyLearner`."""
        file, _, _ = name.rpartition(":")
        if file:
            try:
                return cls(name, source=Path(file).expanduser().read_bytes())
            except OSError as error:
                raise BudwoodError(f"{file} cannot be read: {cause(error)}.") from error
        if name.endswith(".py"):
            raise BudwoodError(f"Name the class too, as in {name}:MyLearner.")
        family, at, threshold = name.partition("@")
        if at and family in ("dssae", "dscnne", "dssae-per-task"):
            return cls(family, {"threshold": _threshold(threshold)})
        return cls(name)

    def kind(self, protocol: BaseProtocol) -> Kind:
        for_tasks = isinstance(protocol, NamedTasks)
        if self.source is not None:
            return self._users_class(self.source, Adapter if for_tasks else Learner)
        known = FOR_TASKS if for_tasks else FOR_STREAMS
        if self.name not in known:
            raise BudwoodError(
                f"This suite has no method '{self.name}'. Choose from: {', '.join(known)}; "
                "or name your own as FILE.py:CLASS."
            )
        if self.name == "experts" and protocol.backbone:
            return PretrainedExperts
        if self.name == "piggyback" and isinstance(protocol, NamedTasks) and protocol.score_boosts:
            return ADAPTERS["piggyback"]  # staggered: at a raised rate, equal scores flip at once
        return known[self.name]

    def needs(self, protocol: BaseProtocol) -> Needs:
        kind = self.kind(protocol)
        if isinstance(protocol, NamedTasks) or issubclass(kind, Adapter):
            return TOLD_THE_TASK
        return kind.needs

    def default(self, option: str, protocol: BaseProtocol) -> object:
        return signature(self.kind(protocol)).parameters[option].default

    def _users_class(self, source: bytes, base: Kind) -> Kind:
        file, _, name = self.name.rpartition(":")
        kind = getattr(_module(source, file), name, None)
        if kind is None:
            raise BudwoodError(f"{file} defines no '{name}'.")
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise BudwoodError(
                f"For this suite, {name} must subclass budwood.bench.{base.__name__}."
            )
        if isabstract(kind):
            missing = ", ".join(sorted(kind.__abstractmethods__))
            raise BudwoodError(f"{name} in {file} must also define: {missing}.")
        return kind


@cache
def _module(source: bytes, file: str) -> ModuleType:
    module = ModuleType(
        f"budwood_method_{hashlib.sha256(source + os.fsencode(file)).hexdigest()[:16]}"
    )
    module.__file__ = file
    sys.modules[module.__name__] = module  # where a dataclass looks for it
    try:
        exec(compile(source, file, "exec"), vars(module))
    except Exception as error:
        raise BudwoodError(f"{file} fails to load: {type(error).__name__}: {error}") from error
    return module


def _threshold(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise BudwoodError(f"After @ comes λ, a number from 0 up, not '{text}'.")
