"""What an experiment fixes for every method in it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Protocol:
    name: str
    data: tuple[str, ...]  # names from the catalogue, or absolute paths
    tasks: int  # cut from each data set, by classes in name order
    image_size: int
    backbone: str | None = None
    # Only the first so many. None takes them all.
    classes: int | None = None
    train_per_class: int | None = None
    test_per_class: int | None = None


@dataclass(frozen=True, kw_only=True)
class Stream(Protocol):
    """One pass over the tasks. At test time, no method is told an image's task."""

    channels: Literal[1, 3] = 3
    network: Literal["mlp", "resnet"] = "resnet"
    memory_size: int = 2000
    learning_rate: float = 0.05
    batch_size: int = 10
    fuzziness: float = 0  # how long one task takes to fade into the next, in tasks


@dataclass(frozen=True, kw_only=True)
class NamedTasks(Protocol):
    """Takeda and Yanai's: the task is always known, and has its own adapter and linear head."""

    epochs: int = 30  # the paper gives none; this is Piggyback's
    batch_size: int = 100
    learning_rate: float = 0.03
    base: str | None = None  # data on which Mask-RKR's base is trained; else the first task
