"""An ordered `map` over a cluster's workers."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from budwood.cluster.connection import connected
from budwood.errors import BudwoodError
from budwood.wording import cause

Item, Result = TypeVar("Item"), TypeVar("Result")

RETRIES = 3
AHEAD = 1.5  # items in flight for each worker, so that none waits for its next one


def spread(
    address: str, function: Callable[[Item], Result], items: Iterable[Item], *, cpus: int = 1
) -> Iterator[Result]:
    """`map(function, items)`, on workers with `cpus` threads each. Items are taken as needed.

    An item whose worker is lost goes to another, so the function must be safe to run twice.
    """
    with connected(address):
        import ray

        remote = ray.remote(num_cpus=cpus, max_retries=RETRIES)(_work)
        shared = ray.put(function)  # sent once to each machine, whatever it holds
        ahead: deque[Any] = deque()
        waiting, fault = iter(items), None
        try:
            while True:
                try:
                    ahead.append(remote.remote(shared, next(waiting), cpus))
                except StopIteration:
                    break
                except BudwoodError as error:  # As with `map`, the earlier results come first.
                    fault = error
                    break
                while len(ahead) >= _most_in_flight(cpus):
                    yield _result(ahead.popleft())
            while ahead:
                yield _result(ahead.popleft())
            if fault:
                raise fault
        finally:
            while ahead and ray.is_initialized():
                ray.cancel(ahead.pop())


def _most_in_flight(cpus: int) -> int:
    """Asked again and again, as a cluster may grow or shrink."""
    import ray

    return max(2, math.ceil(AHEAD * ray.cluster_resources().get("CPU", 0) / cpus))


def _work(function: Callable[[Item], Result], item: Item, cpus: int) -> Result:
    # Ray sets this only where it is unset, and torch reads it only when it is first imported.
    os.environ["OMP_NUM_THREADS"] = str(cpus)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(cpus)
    return function(item)


def _result(reference: Any) -> Any:
    import ray
    from ray.exceptions import RayError, RayTaskError

    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, BudwoodError):
            raise type(error.cause)(f"On a Ray worker: {error.cause}") from None
        kind = type(error.cause).__name__
        raise BudwoodError(f"A Ray worker failed with {kind}: {error.cause}") from error
    except RayError as error:
        raise BudwoodError(f"The Ray cluster could not finish the work: {cause(error)}") from error
