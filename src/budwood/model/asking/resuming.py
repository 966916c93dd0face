"""`predict` into Parquet parts, which goes on after a stop with the parts that are missing."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from budwood.data import (
    Columns,
    Decoded,
    Located,
    Positions,
    Preprocessing,
    Source,
    decode,
    stamp_of,
)
from budwood.data.memory import is_path
from budwood.errors import BudwoodError, DataError
from budwood.model.asking import sharded
from budwood.model.asking.parts import Origin, Parts, as_table
from budwood.model.asking.prediction import BasePredictor, Predictor
from budwood.model.sharding import Cluster, shard_length
from budwood.paths import expanded
from budwood.progress import Progress, track
from budwood.results import Written
from budwood.store.locking import acquire_lock
from budwood.wording import cause


@dataclass
class Job:
    predictor: BasePredictor
    source: Source
    preprocessing: Preprocessing
    columns: Columns
    cluster: Cluster | None

    def write(self, folder: Path, progress: Progress) -> Written:
        count = self.source.count
        parts = Parts(folder, -(-count // shard_length(count)))
        with _held(parts, progress):
            unreadable, written = {}, parts.written()
            earlier: Iterable[tuple[int, str]] = zip(written, self._stamps(written), strict=True)
            if written:
                earlier = track(earlier, "Checking earlier parts", len(written), progress)
            for number, stamp in earlier:
                unreadable[number] = parts.check(number, self._origin(stamp))
            missing = [number for number in range(parts.count) if number not in unreadable]
            resumed, done = sum(len(self._positions(number)) for number in written), 0
            progress("Predicting", done, count - resumed)
            for number, (table, stamp) in zip(missing, self._answered(missing), strict=True):
                unreadable[number] = parts.write(number, table, self._origin(stamp))
                progress("Predicting", done := done + len(table), count - resumed)
        in_order = [each for number in range(parts.count) for each in unreadable[number]]
        return Written(count, parts.count, resumed, in_order)

    def _origin(self, stamp: str) -> Origin:
        options = replace(self.predictor.options, batch_size=None)
        is_in_bytes = options.fast and not isinstance(self.predictor, Predictor)
        return {
            "another model or revision": self.predictor.manifest.checksum,
            "other options": repr(
                (options, *map(str, astuple(self.columns)), self.preprocessing.bgr)
            ),
            "another kind of --fast (a cluster's differs)": str(is_in_bytes),
            "other inputs, or files that have changed since": f"{self.source.count} {stamp}",
        }

    def _answered(self, numbers: Sequence[int]) -> Iterator[tuple[pa.Table, str]]:
        """Each part's rows and stamp. Files are stamped first, in case they change meanwhile."""
        stamps = deque(self._stamps(numbers) if self.source.located is not None else ())
        done, predictor = 0, self.predictor
        if self.cluster and isinstance(predictor, Predictor):
            asked = self.cluster, predictor, self.source, self.preprocessing
            for table in sharded.of_shards(*asked, map(self._positions, numbers), as_table):
                done += 1
                yield table, stamps.popleft()
        if not (rest := numbers[done:]):
            return
        sightings: deque[str] = deque()

        def sighted() -> Iterator[Decoded]:
            for image in self._decoded(rest):
                sightings.append(_sighting(image))
                yield image

        if self.cluster and isinstance(predictor, Predictor):
            records = sharded.of_fed(self.cluster, predictor, sighted(), self.source.count)
        else:
            records = (record for _, record in predictor.predict(sighted()))
        for number in rest:
            table = as_table(islice(records, length := len(self._positions(number))))
            if len(table) < length:
                raise DataError("The inputs changed while they were being read.")
            by_content = _hashed(sightings.popleft() for _ in range(length))
            yield table, stamps.popleft() if stamps else by_content

    def _stamps(self, numbers: Sequence[int]) -> Iterator[str]:
        """By the files' paths, sizes and times. Images that are no files have to be read again."""
        if (located := self.source.located) is None:
            sightings = map(_sighting, self._decoded(numbers))
            return (_hashed(islice(sightings, len(self._positions(n)))) for n in numbers)
        shards = (located.at(self._positions(number)) for number in numbers)
        return map(_stamp, shards)

    def _decoded(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        if numbers:
            positions = np.concatenate([*map(self._positions, numbers)])
            yield from decode(self.source.at(positions), self.preprocessing)

    def _positions(self, number: int) -> Positions:
        length = shard_length(self.source.count)
        return np.arange(number * length, min((number + 1) * length, self.source.count))


def require_apart(folder: Path, inputs: Any) -> None:
    """A later run would take the parts for inputs."""
    for each in inputs if isinstance(inputs, list | tuple) else [inputs]:
        is_folder = is_path(each) and expanded(each).is_dir()
        if is_folder and folder.resolve().is_relative_to(expanded(each).resolve()):
            raise BudwoodError(f"{folder} is within the input {each}. Name a folder outside it.")


@contextmanager
def _held(parts: Parts, progress: Progress) -> Iterator[None]:
    """One writer at a time, or two could each find the folder empty."""
    try:
        parts.written()  # Someone else's folder does not even get the lock.
        parts.folder.mkdir(parents=True, exist_ok=True)
        lock = acquire_lock(parts.folder, progress)
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise BudwoodError(f"Cannot write to {parts.folder}: {cause(error)}.") from error


def _stamp(images: Located) -> str:
    files = images.files()
    return _hashed([stamp_of(files), *files, *map(images.name, range(len(images)))])


def _sighting(image: Decoded) -> str:
    return f"{image.name} {image.digest.hex()}"


def _hashed(texts: Iterable[str]) -> str:
    return hashlib.sha256(ascii([*texts]).encode()).hexdigest()
