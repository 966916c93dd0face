"""How long work reports on itself, without knowing who is listening."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

# Called with the stage's description, the units done, and their total if it is known.
Progress = Callable[[str, int, int | None], None]


def silent(stage: str, done: int, total: int | None) -> None:
    """The listener of a caller who wants no reports."""


def track(items: Iterable[T], stage: str, total: int | None, progress: Progress) -> Iterator[T]:
    progress(stage, 0, total)
    for done, item in enumerate(items, start=1):
        yield item
        progress(stage, done, total)
