"""What a suite is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from budwood.bench.protocols import BaseProtocol

Options = Mapping[str, float]  # a method's keywords
Caveats = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Published:
    source: str
    accuracy: float
    deviation: float | None = None
    parameters: float | None = None
    gain: float | None = None  # over Multi Head


Figures = dict[str, dict[str | None, Published]]  # by method and backbone, where None is any


def column(source: str, percentages: Mapping[str, float | tuple[float, float]]) -> Figures:
    """For any backbone. A pair is a mean with its deviation."""
    pairs = {name: p if isinstance(p, tuple) else (p,) for name, p in percentages.items()}
    shares = {name: [round(figure / 100, 4) for figure in pair] for name, pair in pairs.items()}
    return {name: {None: Published(source, *figures)} for name, figures in shares.items()}


@dataclass(frozen=True)
class Profile:
    """How far a suite is scaled down."""

    seeds: int = 1
    changes: Mapping[str, Any] = field(default_factory=dict)  # to every row's protocol
    options: Mapping[str, Options] = field(default_factory=dict)  # by method
    methods: tuple[str, ...] | None = None  # None: all of the suite's
    slow: tuple[str, ...] = ()  # these get one seed
    # Further changes, for when the user names a backbone that may be far larger.
    for_other_backbones: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Suite:
    """Apart from `profiles`, all is as published."""

    title: str
    protocol: BaseProtocol
    methods: tuple[str, ...]
    profiles: Mapping[str, Profile]
    own_protocols: Mapping[str, BaseProtocol] = field(default_factory=dict)  # by method
    options: Mapping[str, Options] = field(default_factory=dict)  # by method
    published: Figures = field(default_factory=dict)
    # How we differ from the source even at full scale, by method, backbone or data set.
    caveats: Caveats = field(default_factory=dict)
    # With few images, a fixed memory would hold the whole stream, and nothing could be forgotten.
    memory_fits_one_task: bool = False


# The methods that train for many epochs, cut to seconds.
BRIEFLY: Mapping[str, Options] = {
    "curl": {"task_steps": 100},
    "cn-dpm": {"short_memory": 100, "autoencoder_steps": 30, "classifier_steps": 30, "draws": 1},
    "dynamic-ocm": {"short_memory": 100, "steps": 1},
    "dytox": {"epochs": 5, "balancing_epochs": 1, "batch_size": 32, "width": 96, "depth": 2},
    "gem": {"task_memory": 20, "steps": 1},
    "icarl": {"steps": 1},
    "gss": {"steps": 1, "comparisons": 3},
    "cope": {"steps": 1},
    "l2p": {"epochs": 2},
    "ranpac": {"width": 2000, "epochs": 2},
    "ranpac-frozen": {"width": 2000},
    "ewc": {"samples": 100},
}
