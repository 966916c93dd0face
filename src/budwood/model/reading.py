"""Images for a verb that reports the bad ones and finishes the rest, as `predict` does."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

from budwood.data import Decoded, Preprocessing, Source, decode
from budwood.progress import Progress, track
from budwood.results import Unreadable

T = TypeVar("T")


@dataclass(eq=False)
class Reading:
    source: Source
    preprocessing: Preprocessing
    progress: Progress
    needs_labels: bool = False
    unreadable: list[Unreadable] = field(default_factory=list)  # of the latest pass

    def __post_init__(self) -> None:
        for note in self.source.notes:
            logging.getLogger("budwood").info(note)

    def images(self, stage: str) -> Iterator[Decoded]:
        """One pass over the usable ones."""
        self.unreadable = []
        decoded = decode(self.source, self.preprocessing)
        for image in track(decoded, stage, self.source.count, self.progress):
            if image.error or (self.needs_labels and image.label is None):
                self.unreadable.append(Unreadable(image.name, image.error or "it has no label"))
            else:
                yield image


def once_each(images: Iterable[Decoded], but: Iterable[bytes] = ()) -> Iterator[Decoded]:
    """Without repeats, or the images of these hashes."""
    seen = set(but)
    for image in images:
        if image.digest not in seen:
            seen.add(image.digest)
            yield image


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    items = iter(items)
    return iter(lambda: list(islice(items, size)), [])
