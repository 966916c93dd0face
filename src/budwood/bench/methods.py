"""From a method's name on the command line to its class."""

import hashlib
import math
import os
import sys
from dataclasses import dataclass, field
from functools import cache
from inspect import isabstract
from pathlib import Path
from types import ModuleType
from typing import Any

from budwood.adapters import ADAPTERS, Adapter
from budwood.baselines import (
    cn_dpm,
    cope,
    curl,
    der,
    dssae,
    dynamic_ocm,
    dytox,
    er,
    er_ace,
    ewc,
    finetune,
    gem,
    gmed,
    gss,
    icarl,
    l2p,
    lwf,
    mir,
    ranpac,
    simplecil,
)
from budwood.baselines.base import Learner, Needs
from budwood.baselines.dssae import leaks
from budwood.bench import experts, variants
from budwood.bench.protocols import BaseProtocol, NamedTasks
from budwood.errors import BudwoodError
from budwood.wording import cause

FOR_STREAMS: dict[str, type] = {
    "experts": experts.StreamingExperts,
    "experts-full": experts.FullExperts,
    "dssae": dssae.DSSAE,
    "dscnne": dssae.DSCNNE,
    "dssae-boundaries": leaks.GrownAtBoundaries,
    "dssae-per-task": leaks.RoutedByTask,
    "finetune": finetune.Finetune,
    "ewc": ewc.EWC,
    "lwf": lwf.LwF,
    "er": er.ExperienceReplay,
    "er-augmented": er.AugmentedReplay,
    "er-ace": er_ace.ERACE,
    "der++": der.DERPlusPlus,
    "mir": mir.MIR,
    "gem": gem.GEM,
    "icarl": icarl.ICaRL,
    "gss": gss.GSS,
    "cope": cope.CoPE,
    "cope-ce": cope.CoPECE,
    "er-gmed": gmed.GMED,
    "er-augmented-gmed": gmed.AugmentedGMED,
    "mir-gmed": gmed.MIRGMED,
    "curl": curl.CURL,
    "cn-dpm": cn_dpm.CNDPM,
    "dynamic-ocm": dynamic_ocm.DynamicOCM,
    "dytox": dytox.DyTox,
    "simplecil": simplecil.SimpleCIL,
    "ranpac-frozen": ranpac.FrozenRanPAC,
    "ranpac": ranpac.RanPAC,
    "l2p": l2p.L2P,
}
FOR_TASKS: dict[str, type] = {
    "experts": experts.ExpertPerTask,
    "experts-full": experts.FullExpertPerTask,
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
TOLD_THE_TASK = Needs(task_ids=True, boundaries=True, pretraining=True, layers=True)


@dataclass(frozen=True)
class MethodSpec:
    """Plain data, so that it can be hashed and sent to another machine."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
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

    def kind(self, protocol: BaseProtocol) -> type:
        for_tasks = isinstance(protocol, NamedTasks)
        if self.source is not None:
            return self._users_class(self.source, Adapter if for_tasks else Learner)
        known = FOR_TASKS if for_tasks else FOR_STREAMS
        if self.name not in known:
            raise BudwoodError(
                f"This suite has no method '{self.name}'. Choose from: {', '.join(known)}; "
                "or name your own as FILE.py:CLASS."
            )
        if self.name == "experts" and protocol.backbone and not for_tasks:
            return experts.FrozenExperts
        if self.name == "piggyback" and isinstance(protocol, NamedTasks) and protocol.score_boosts:
            return ADAPTERS["piggyback"]  # staggered: at a raised rate, equal scores flip at once
        return known[self.name]

    def needs(self, protocol: BaseProtocol) -> Needs:
        kind = self.kind(protocol)
        return kind.needs if issubclass(kind, Learner) else TOLD_THE_TASK

    def _users_class(self, source: bytes, base: type) -> type:
        file, _, name = self.name.rpartition(":")
        kind = getattr(_module(source, file), name, None)
        if kind is None:
            raise BudwoodError(f"{file} defines no '{name}'.")
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise BudwoodError(
                f"For this suite, {name} must subclass budwood.bench.{base.__name__}."
            )
        if isabstract(kind):
            missing = ", ".join(sorted(vars(kind)["__abstractmethods__"]))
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
