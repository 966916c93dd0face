"""An ordered `map` over a cluster's workers."""

import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from budwood.cluster.connection import connected
from budwood.errors import BudwoodError
from budwood.wording import cause

Item = TypeVar("Item")
Result = TypeVar("Result")

RETRIES = 3
SECONDS_BETWEEN_WARNINGS = 20
AHEAD = 1.5  # items in flight for each worker, so that none waits for its next one


def spread(
    address: str, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map(function, items)`, on workers of one CPU each. Items are taken as needed.

    An item whose worker is lost goes to another, so the function must be safe to run twice.
    """
    with connected(address), _explaining():
        import ray

        remote: Any = ray.remote(num_cpus=1, max_retries=RETRIES)(_work)
        shared = ray.put(function)  # sent once to each machine, whatever it holds
        ahead: deque[Any] = deque()
        waiting, fault = iter(items), None
        try:
            while True:
                try:
                    ahead.append(remote.remote(shared, next(waiting)))
                except StopIteration:
                    break
                except BudwoodError as error:  # As with `map`, the earlier results come first.
                    fault = error
                    break
                while len(ahead) >= max(2, AHEAD * _cpus()):
                    yield _result(ahead.popleft())
            while ahead:
                yield _result(ahead.popleft())
            if fault:
                raise fault
        finally:
            while ahead and ray.is_initialized():
                ray.cancel(ahead.pop())


def _cpus() -> float:
    """Asked again and again, as a cluster may grow or shrink."""
    import ray

    return ray.cluster_resources().get("CPU", 0)


def _work(function: Callable[[Item], Result], item: Item) -> Result:
    # Ray sets this only where it is unset, and torch reads it only when it is first imported.
    os.environ["OMP_NUM_THREADS"] = "1"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    return function(item)


def _result(reference: Any) -> Any:
    import ray

    # Not an error, as an autoscaler may be starting machines.
    while not ray.wait([reference], timeout=SECONDS_BETWEEN_WARNINGS)[0]:
        if not _cpus():
            logging.getLogger("budwood").warning("Waiting: the Ray cluster has no CPUs.")
    return ray.get(reference)


@contextmanager
def _explaining() -> Iterator[None]:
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
