"""What all work on a cluster shares: how it runs on a worker, and how its result is awaited."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from budwood.errors import BudwoodError
from budwood.wording import cause

Item = TypeVar("Item")
Result = TypeVar("Result")

RETRIES = 3
SECONDS_BETWEEN_WARNINGS = 20


def cpus() -> float:
    """Asked again and again, as a cluster may grow or shrink."""
    import ray

    return ray.cluster_resources().get("CPU", 0)


def work(function: Callable[[Item], Result], item: Item) -> Result:
    # Ray sets this only where it is unset, and torch reads it only when it is first imported.
    os.environ["OMP_NUM_THREADS"] = "1"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    return function(item)


def result_of(reference: Any) -> Any:
    import ray

    while not ray.wait([reference], timeout=SECONDS_BETWEEN_WARNINGS)[0]:
        warn_if_empty()
    return ray.get(reference)


def warn_if_empty() -> None:
    """Not an error, as an autoscaler may be starting machines."""
    if not cpus():
        logging.getLogger("budwood").warning("Waiting: the Ray cluster has no CPUs.")


@contextmanager
def explaining() -> Iterator[None]:
    from ray.exceptions import RayError, RayTaskError

    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, BudwoodError):
            raise type(error.cause)(f"On a Ray worker: {error.cause}") from None
        kind = type(error.cause).__name__
        raise BudwoodError(f"A Ray worker failed with {kind}: {error.cause}") from error
    except RayError as error:
        raise BudwoodError(f"The Ray cluster could not finish the work: {cause(error)}") from error
