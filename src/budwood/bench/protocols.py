"""What an experiment fixes for every method in it."""

import math
from dataclasses import dataclass
from typing import Literal

SHUFFLED, BY_NAME = "shuffled", "name"
Order = str | tuple[str, ...]  # one of those two, or the user's own
FeatureChoice = Literal["class-token", "all"]  # of a ViT. Another family has only one output.


@dataclass(frozen=True, kw_only=True)
class BaseProtocol:
    name: str
    data: tuple[str, ...]  # names from the catalogue, or absolute paths
    tasks: int  # cut from each data set. With 0, there is one for each domain.
    image_size: int
    first_task: int | None = None  # its classes, where it is larger than the rest
    class_order: Order = BY_NAME
    # Each task is a domain, by a table's column or else by data set, and all have the same classes.
    by_domain: bool = False
    domain_column: str | None = None
    permuted: bool = False  # each domain is the whole data, with its pixels in another order
    validation: bool = False  # held-out training images stand in for the test set
    backbone: str | None = None
    features: FeatureChoice = "class-token"
    batch_size: int = 10
    learning_rate: float = 0.05
    # Only the first so many. None takes them all.
    classes: int | None = None
    train_per_class: int | None = None
    test_per_class: int | None = None


@dataclass(frozen=True, kw_only=True)
class OnePass(BaseProtocol):
    """One pass over the tasks. At test time, no method is told an image's task."""

    channels: Literal[1, 3] = 3
    network: Literal["mlp", "resnet"] = "resnet"
    hidden: int = 400
    xavier: bool = False
    whole_head: bool = False  # whether a head has an output for every class from the start
    memory_size: int = 2000
    fuzziness: float = 0  # the share of each task that is swapped with the next


@dataclass(frozen=True, kw_only=True)
class NamedTasks(BaseProtocol):
    """Takeda and Yanai's: the task is always known, and has its own adapter and linear head."""

    epochs: int = 30  # the paper gives none; this is Piggyback's
    batch_size: int = 100
    learning_rate: float = 0.03
    base: str | None = None  # data on which Mask-RKR's base is trained; else the first task
    # By task, the factor on the mask scores' rate that makes up for a scaled-down run's few steps.
    score_boosts: tuple[float, ...] = ()

    def steps(self, images: int) -> int:
        return self.epochs * math.ceil(images / self.batch_size)
