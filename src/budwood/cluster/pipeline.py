"""Ordered maps through Ray Data, over items that only tell a worker what to read.

A lost worker's items, and the results that were lost with its machine, are done again elsewhere.
So the functions must be safe to run twice. Each result still counts once.
"""

import logging
import pickle  # between this program and its own workers, as Ray sends everything
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any, TypeVar

from budwood.cluster import tasks
from budwood.cluster.connection import connected
from budwood.cluster.tasks import Item, Result, explaining, result_of

Combined = TypeVar("Combined")


def cpus_per_gpu(address: str) -> int:
    """On the cluster's machine that has fewest, or 0 if it has no GPU."""
    with connected(address):
        import ray

        nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
        shares = [own.get("CPU", 0) // own["GPU"] for own in nodes if own.get("GPU")]
        return max(1, int(min(shares))) if shares else 0


def mapped(
    address: str, function: Callable[[Item], Result], items: Iterable[Item], on_gpus: bool = False
) -> Iterator[Result]:
    """`map(function, items)`, on workers of one CPU, or of one GPU, each."""
    with connected(address), explaining(), closing(_blocks(function, items, on_gpus)) as blocks:
        yield from map(_content, blocks)


def gathered(
    address: str,
    function: Callable[[Item], Result],
    groups: Sequence[Sequence[Item]],
    combine: Callable[[Iterator[Result]], Combined],
    on_done: Callable[[Item], None],
    on_gpus: bool = False,
) -> Iterator[Combined]:
    """`combine(map(function, group))` for each group. Only what is combined reaches the driver."""
    blocks = _blocks(function, chain.from_iterable(groups), on_gpus, are_held=True)
    with connected(address), explaining(), closing(blocks):
        import ray

        remote: Any = ray.remote(num_cpus=1, max_retries=tasks.RETRIES)(_combined)
        ahead: deque[Any] = deque()
        try:
            for group in groups:
                own = []
                for item in group:
                    own.append(next(blocks))
                    on_done(item)
                ahead.append(remote.remote(combine, own))
                while ahead and ray.wait([ahead[0]], timeout=0)[0]:
                    yield result_of(ahead.popleft())
            blocks.close()
            while ahead:
                yield result_of(ahead.popleft())
        finally:
            while ahead and ray.is_initialized():
                ray.cancel(ahead.pop())


def _blocks(
    function: Callable[[Item], Any], items: Iterable[Item], on_gpus: bool, are_held: bool = False
) -> Generator[Any, None, None]:
    """A reference to each item's result, in order, which stays on the machine that made it."""
    if not (rows := [{"item": pickle.dumps(item)} for item in items]):
        return
    import ray.data

    tasks.warn_if_empty()
    data: Any = ray.data.from_items(rows, override_num_blocks=len(rows))
    del rows
    data.context.execution_options.preserve_order = True
    data.context.enable_progress_bars = False
    data.context.raise_original_map_exception = True
    data.context.execution_no_progress_timeout_s = -1  # A shard may be slow, or machines starting.
    data.context.issue_detectors_config.detectors = []  # They only log.
    if are_held:  # Waiting for room in the object store would be in vain, so let it spill to disk.
        data.context.override_object_store_memory_limit_fraction = 1000
    # Ray 2.64 is to drop the limit on retries. A shard that kills its worker would then never end.
    with warnings.catch_warnings(action="ignore"):
        if on_gpus:  # Ray ends a task's process to free its GPU. An actor keeps its backbone.
            pool = ray.data.ActorPoolStrategy(min_size=1, max_tasks_in_flight_per_actor=2)
            each = {"compute": pool, "num_gpus": 1, "max_task_retries": tasks.RETRIES}
            data = data.map(_Worker, fn_constructor_args=[function], **each)
        else:
            data = data.map(_done, fn_args=[function], num_cpus=1, max_retries=tasks.RETRIES)
    with _quiet():
        for bundle in data.iter_internal_ref_bundles():
            yield from bundle.block_refs


@contextmanager
def _quiet() -> Iterator[None]:
    """Ray Data would log each step, and each fault with a traceback."""
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _done(row: dict[str, bytes], function: Callable[[Any], Any]) -> dict[str, bytes]:
    return {"result": pickle.dumps(tasks.work(function, pickle.loads(row["item"])))}


class _Worker:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        return _done(row, self.function)


def _content(block: Any) -> Any:
    [result] = result_of(block)["result"]
    return pickle.loads(result.as_buffer())


def _combined(combine: Callable[[Iterator[Any]], Combined], blocks: list[Any]) -> Combined:
    return tasks.work(combine, map(_content, blocks))
