"""`stream --watch`: learn what lands in a folder, whenever the arrivals pause."""

import os
import threading
from collections.abc import Iterator

from budwood import data
from budwood.data import Sample, Source, decode, stretch_length
from budwood.data.decoding import decode_one
from budwood.model.repository import Repository
from budwood.model.streaming import Stream
from budwood.results import Update


def watch(
    repository: Repository,
    folder: str | os.PathLike[str],
    task: str | None,
    seed: int,
    threshold: float | None,
    stop: threading.Event,
) -> Iterator[Update]:
    """The writer's lock is held only while learning, so other commands can run in between."""
    Stream(repository, task, seed, threshold)  # refuses bad settings now
    polls = data.watch(folder, stop=stop)  # refuses a bad folder now, not at the first update
    waiting: list[Sample] = []

    def learn(everything: bool) -> Iterator[Update]:
        # Bad files wait to be reported with a model's first good ones.
        while waiting and (repository.folder.exists() or _any_usable(waiting)):
            size = repository.image_size(Source.joined([Source.of(sample) for sample in waiting]))
            length = stretch_length(size)
            if len(waiting) < length and not everything:
                return
            images = list(decode(waiting[:length], size))
            del waiting[:length]
            yield Stream(repository, task, seed, threshold).run_once(images, size)

    def updates() -> Iterator[Update]:
        for arrivals in polls:
            waiting.extend(arrivals)
            yield from learn(everything=not arrivals)
        yield from learn(everything=True)

    return updates()


def _any_usable(samples: list[Sample]) -> bool:
    return any(decode_one(sample, size=8).error is None for sample in samples)
