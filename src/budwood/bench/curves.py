"""Writes what a method logs in TensorBoard's format."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path

from budwood.baselines.parts.logs import LISTENER


@contextmanager
def recording(folder: Path, task: int, points: dict[str, int]) -> Iterator[None]:
    """A file for each task, so a task that is run again replaces its own. It counts in `points`."""
    from tensorboardX.proto.event_pb2 import Event  # of the extra, which `--list` does without
    from tensorboardX.record_writer import RecordWriter

    @cache
    def writer() -> RecordWriter:
        folder.mkdir(parents=True, exist_ok=True)
        file = folder.absolute() / f"events.out.tfevents.task-{task + 1:04}"
        return stack.enter_context(closing(RecordWriter(str(file))))

    def listen(name: str, value: float) -> None:
        points[name] = points.get(name, 0) + 1
        summary = {"value": [{"tag": name, "simple_value": value}]}
        event = Event(wall_time=time.time(), step=points[name], summary=summary)
        writer().write(event.SerializeToString())

    with ExitStack() as stack:
        stack.callback(LISTENER.reset, LISTENER.set(listen))
        yield
