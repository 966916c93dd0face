"""Samples to pixels, in order, on threads that run a little ahead of the consumer."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from budwood.config import DIGEST_BYTES
from budwood.data.images import opened
from budwood.data.pixels import to_pixels
from budwood.data.samples import Sample
from budwood.errors import DataError

CHUNK = 16  # Images handed to a thread at once: a hand-over costs as much as a tiny image.
CHUNKS_AHEAD = 4  # For each thread.


@dataclass(frozen=True, slots=True)
class Decoded:
    """An image's pixels and their hash or, if it is bad, the cause."""

    name: str
    label: str | None
    pixels: NDArray[np.uint8] | None = field(default=None, repr=False, compare=False)
    digest: bytes = b""
    error: str | None = None
    frames: int = 1


def decode(samples: Iterable[Sample], size: int, *, threads: int = 2) -> Iterator[Decoded]:
    """One result for each sample. A bad image gives a result with an `error`, and never raises."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="budwood-decode")
    ahead: deque[Future[list[Decoded]]] = deque()
    chunk: list[Sample] = []
    fault = None
    try:
        try:
            for sample in samples:
                chunk.append(sample)
                if len(chunk) == CHUNK:
                    ahead.append(pool.submit(_decode_chunk, chunk, size))
                    chunk = []
                if len(ahead) > CHUNKS_AHEAD * threads:
                    yield from ahead.popleft().result()
        except DataError as error:  # A file damaged midway still gives the rows before the damage.
            fault = error
        ahead.append(pool.submit(_decode_chunk, chunk, size))
        while ahead:
            yield from ahead.popleft().result()
        if fault:
            raise fault
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def decode_one(sample: Sample, size: int) -> Decoded:
    try:
        with opened(sample.fetch()) as (image, frames):
            pixels = to_pixels(image, size)
    except DataError as error:
        return Decoded(sample.name, sample.label, error=str(error))
    return Decoded(sample.name, sample.label, pixels, digest_of(pixels), frames=frames)


def digest_of(pixels: NDArray[np.uint8]) -> bytes:
    """Of an image shaped (size, size, 3)."""
    return hashlib.sha256(pixels.tobytes()).digest()[:DIGEST_BYTES]


def _decode_chunk(chunk: list[Sample], size: int) -> list[Decoded]:
    return [decode_one(sample, size) for sample in chunk]


def native_size(source: Iterable[Sample]) -> int:
    """The longer side of the first readable image."""
    first_fault = ""
    for sample in source:
        try:
            with opened(sample.fetch()) as (image, _):
                image.load()
                return max(image.size)
        except DataError as error:
            first_fault = first_fault or f" The first is {sample.name}: {error}"
    raise DataError(f"There are no usable images.{first_fault}")
