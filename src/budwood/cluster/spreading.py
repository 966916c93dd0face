"""An ordered `map` over a cluster's workers, of items that the driver makes as they are needed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from budwood.cluster import tasks
from budwood.cluster.connection import connected
from budwood.cluster.tasks import Item, Result, cpus, explaining, result_of
from budwood.errors import BudwoodError

AHEAD = 1.5  # items in flight for each worker, so that none waits for its next one


def spread(
    address: str, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map(function, items)`, on workers of one CPU each. Items are taken as needed.

    An item whose worker is lost goes to another, so the function must be safe to run twice.
    """
    with connected(address), explaining():
        import ray

        remote: Any = ray.remote(num_cpus=1, max_retries=tasks.RETRIES)(tasks.work)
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
                while len(ahead) >= max(2, AHEAD * cpus()):
                    yield result_of(ahead.popleft())
            while ahead:
                yield result_of(ahead.popleft())
            if fault:
                raise fault
        finally:
            while ahead and ray.is_initialized():
                ray.cancel(ahead.pop())
