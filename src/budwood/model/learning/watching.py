"""`stream --watch`: learn what lands in a folder, whenever the arrivals pause."""

import os
import threading
from collections.abc import Iterator

from budwood import data
from budwood.data import Preprocessing, Range, Sample, Source, chunk_length, decode
from budwood.data.decoding import decode_one
from budwood.model.learning.streaming import Stream
from budwood.model.methods.base import StreamSettings
from budwood.model.repository import Repository
from budwood.results import Update


def watch(
    repository: Repository,
    folder: str | os.PathLike[str],
    settings: StreamSettings,
    value_range: Range | None,
    stop: threading.Event,
) -> Iterator[Update]:
    """The writer's lock is held only while learning, so other commands can run in between."""
    Stream(repository, settings)  # refuses bad settings now
    if value_range is not None:
        Preprocessing(1).with_range(value_range)
    polls = data.watch(folder, stop=stop)  # refuses a bad folder now, not at the first update
    waiting: list[Sample] = []

    def learn(everything: bool) -> Iterator[Update]:
        # Bad files wait to be reported with a model's first good ones.
        while waiting and (repository.folder.exists() or _any_usable(waiting)):
            source = Source(waiting.__iter__, len(waiting))
            preprocessing = repository.preprocessing_to_learn(source, value_range, streams=True)
            length = chunk_length(preprocessing.size)
            if len(waiting) < length and not everything:
                return
            images = list(decode(waiting[:length], preprocessing))
            del waiting[:length]
            yield Stream(repository, settings).run_once(images, preprocessing, watched=True)

    def updates() -> Iterator[Update]:
        for arrivals in polls:
            waiting.extend(arrivals)
            yield from learn(everything=not arrivals)
        yield from learn(everything=True)

    return updates()


def _any_usable(samples: list[Sample]) -> bool:
    return any(decode_one(sample, Preprocessing(8)).error is None for sample in samples)
