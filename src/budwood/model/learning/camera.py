"""`observe`: images that come a few at a time, and wait until there are enough for an update."""

import threading
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from multiprocessing.util import Finalize
from typing import NamedTuple

from budwood.data import Decoded, Preprocessing, Range, Source, chunk_length, decode
from budwood.errors import DataError, RefusedImagesError
from budwood.model.learning.streaming import Stream
from budwood.model.methods.base import StreamSettings
from budwood.model.repository import Repository
from budwood.results import Update

Terms = tuple[StreamSettings, Preprocessing]


class Frame(NamedTuple):
    image: Decoded
    terms: Terms  # Only frames of equal terms share an update.


class CameraBuffer:
    """An image leaves it only when it has been saved, or has itself been refused."""

    def __init__(self, repository: Callable[[], Repository]) -> None:
        self._repository = repository
        self._waiting: list[Frame] = []
        self._lock = threading.RLock()
        self._at_exit: Finalize | None = None

    def observe(
        self, source: Source, settings: StreamSettings, value_range: Range | None
    ) -> list[Update]:
        with self._lock:
            Stream(self._repository(), settings)  # refuses bad settings now
            preprocessing = self._preprocessing(source, value_range)
            arrived = list(decode(source, preprocessing))
            if bad := next((image for image in arrived if image.error), None):
                raise DataError(f"{bad.name}: {bad.error}. None of this call's images was taken.")
            # A later call's label is a correction, where two in one call would be a conflict.
            labels = {image.digest: image.label for image in arrived}
            self._waiting = [
                frame
                for frame in self._waiting
                if frame.terms[0].task != settings.task
                or labels.get(frame.image.digest, frame.image.label) == frame.image.label
            ] + [Frame(image, (settings, preprocessing)) for image in arrived]
            # Unlike `atexit`, this runs when a child of multiprocessing ends too.
            self._at_exit = self._at_exit or Finalize(None, self.flush, exitpriority=0)
            return self._learn(everything=False)

    def flush(self) -> Update | None:
        with self._lock:
            updates = self._learn(everything=True)
            return updates[-1] if updates else None

    def _preprocessing(self, source: Source, value_range: Range | None) -> Preprocessing:
        if not self._waiting:
            return self._repository().preprocessing_to_learn(source, value_range)
        _, latest = self._waiting[-1].terms
        return latest.fitted(source) if value_range is None else latest.with_range(value_range)

    def _learn(self, *, everything: bool) -> list[Update]:
        updates, refusal = [], None
        while self._waiting:
            settings, preprocessing = terms = self._waiting[0].terms
            length = chunk_length(preprocessing.size)
            alike = takewhile(lambda frame: frame.terms == terms, self._waiting[:length])  # noqa: B023
            chunk = [frame.image for frame in alike]
            if len(chunk) == len(self._waiting) < length and not everything:
                break
            try:
                updates.append(Stream(self._repository(), settings).run_once(chunk, preprocessing))
                del self._waiting[: len(chunk)]
            except DataError as error:
                refusal = error
                self._waiting[: len(chunk)] = _blameless(chunk, terms, error)
        if self._at_exit and not self._waiting:
            self._at_exit.cancel()
            self._at_exit = None
        if refusal:
            raise DataError(f"{refusal} The other observed images are unharmed.") from refusal
        return updates


def _blameless(chunk: list[Decoded], terms: Terms, error: DataError) -> list[Frame]:
    """What to try again: all but the refused images, or all without the normal class's role."""
    settings, preprocessing = terms
    refused = error.digests if isinstance(error, RefusedImagesError) else set()
    if any(image.digest in refused for image in chunk):
        return [Frame(image, terms) for image in chunk if image.digest not in refused]
    if settings.normal is None:
        raise error
    return [Frame(image, (replace(settings, normal=None), preprocessing)) for image in chunk]
