"""Samples to pixels, in order, on threads that run a little ahead of the consumer."""

import hashlib
import math
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from budwood.config import DIGEST_BYTES
from budwood.data.images import may_be_deep, opened
from budwood.data.images.pixels import SIXTEEN_BITS, VERSION, Bands, Range, to_pixels
from budwood.data.samples import Sample
from budwood.errors import BudwoodError, DataError, ModelError
from budwood.wording import counted, listed, percent, spanned

BATCH = 16  # Images handed to a thread at once: a hand-over costs as much as a tiny image.
BATCHES_AHEAD = 4  # For each thread.
CHUNK_BYTES = 64_000_000
SHORTEST_CHUNK, LONGEST_CHUNK = 128, 4096
MOST_CLIPPED = 0.01  # of one image's values: a sensor's hot pixels are far fewer


@dataclass(frozen=True)
class Preprocessing:
    """How images become pixels. A model stores all of it but `bgr`."""

    size: int
    version: int = VERSION  # that of the format in which the model was made
    value_range: Range | None = None  # of deep images; without one, each takes its own
    bgr: bool = False  # the order of channels in arrays

    def with_range(self, value_range: Range) -> "Preprocessing":
        try:
            low, high = map(float, value_range)
        except (TypeError, ValueError):
            low = high = math.nan
        if not (low < high and math.isfinite(high - low)):
            raise BudwoodError(f"A range is two numbers, the lower first, not {value_range}.")
        if self.version > 1:
            return replace(self, value_range=(low, high))
        if (low, high) != SIXTEEN_BITS:
            raise ModelError(
                f"A model of format 1 has the range {spanned(SIXTEEN_BITS)}, which cannot change "
                f"to {spanned((low, high))}. Make a new model for these images."
            )
        return self

    def fitted(self, samples: Iterable[Sample]) -> "Preprocessing":
        """With a range for these samples' deep images. One that it has must not clip them badly."""
        return self.fitted_to(self.misfits(samples))

    def misfits(self, samples: Iterable[Sample]) -> Iterator[tuple[str, Range]]:
        """The deep images that it has no range for, or would clip badly, with their own ranges."""
        for name, bands in _deep_images(samples, self.version):
            if not self.value_range or bands.share_beyond(self.value_range) > MOST_CLIPPED:
                yield name, bands.own_range()

    def fitted_to(self, misfits: Iterable[tuple[str, Range]]) -> "Preprocessing":
        if self.version == 1:
            return self
        ranges, clipped = {self.value_range} if self.value_range else set(), []
        for name, own in misfits:
            ranges.add(own)
            clipped.append(name)
        if not ranges:
            return self
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        if self.value_range and clipped:
            raise DataError(
                f"The model's range, {spanned(self.value_range)}, would clip over "
                f"{percent(MOST_CLIPPED)} of the values in {counted(len(clipped), 'image')}: "
                f"{listed(clipped, 3)}. Widen it with --range {low:.10g},{high:.10g}, "
                "or give the present range with --range to clip them."
            )
        return replace(self, value_range=self.value_range or (low, high))


@dataclass(frozen=True, slots=True)
class Decoded:
    """An image's pixels and their hash or, if it is bad, the cause."""

    name: str
    label: str | None
    pixels: NDArray[np.uint8] | None = field(default=None, repr=False, compare=False)
    digest: bytes = b""
    error: str | None = None
    notes: tuple[str, ...] = ()  # what was left out or clipped


def chunk_length(image_size: int) -> int:
    """How many of a stream's images are held at once."""
    return min(LONGEST_CHUNK, max(SHORTEST_CHUNK, CHUNK_BYTES // (3 * image_size**2)))


def decode(
    samples: Iterable[Sample], preprocessing: Preprocessing, *, threads: int = 2
) -> Iterator[Decoded]:
    """One result for each sample. A bad image gives a result with an `error`, and never raises."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="budwood-decode")
    ahead: deque[Future[list[Decoded]]] = deque()
    batch: list[Sample] = []
    fault = None
    try:
        try:
            for sample in samples:
                batch.append(sample)
                if len(batch) == BATCH:
                    ahead.append(pool.submit(_decode_batch, batch, preprocessing))
                    batch = []
                if len(ahead) > BATCHES_AHEAD * threads:
                    yield from ahead.popleft().result()
        except DataError as error:  # A file damaged midway still gives the rows before the damage.
            fault = error
        ahead.append(pool.submit(_decode_batch, batch, preprocessing))
        while ahead:
            yield from ahead.popleft().result()
        if fault:
            raise fault
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def decode_one(sample: Sample, preprocessing: Preprocessing) -> Decoded:
    size, version = preprocessing.size, preprocessing.version
    try:
        content = sample.cut(preprocessing) if sample.cut else sample.fetch()
        with opened(content, version, bgr=preprocessing.bgr) as (picture, notes):
            pixels = to_pixels(picture, size, version, preprocessing.value_range, notes)
    except DataError as error:
        return Decoded(sample.name, sample.label, error=str(error))
    return Decoded(sample.name, sample.label, pixels, digest_of(pixels), notes=tuple(notes))


def digest_of(pixels: NDArray[np.uint8]) -> bytes:
    """Of an image shaped (size, size, 3)."""
    return hashlib.sha256(pixels.tobytes()).digest()[:DIGEST_BYTES]


def _decode_batch(batch: list[Sample], preprocessing: Preprocessing) -> list[Decoded]:
    return [decode_one(sample, preprocessing) for sample in batch]


def _deep_images(samples: Iterable[Sample], version: int) -> Iterator[tuple[str, Bands]]:
    with suppress(DataError):  # A fault is reported when the images are decoded.
        for sample in samples:
            with suppress(DataError):
                if may_be_deep(content := sample.fetch()):
                    with opened(content, version) as (picture, _):
                        if isinstance(picture, Bands) and picture.is_deep and picture.span:
                            yield sample.name, picture


def native_size(source: Iterable[Sample]) -> int:
    """The longer side of the first readable image."""
    first_fault = ""
    for sample in source:
        try:
            with opened(sample.fetch()) as (picture, _):
                side = max(picture.size)
                to_pixels(picture, 1)
                return side
        except DataError as error:
            first_fault = first_fault or f" The first is {sample.name}: {error}"
    raise DataError(f"There are no usable images.{first_fault}")
