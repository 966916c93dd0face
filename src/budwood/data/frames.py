"""Whole pictures at their own size, and the subjects that are cut from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from budwood.data import memory
from budwood.data.boxes import Box, Boxes, Edges
from budwood.data.decoding import Decoded, Preprocessing, digest_of
from budwood.data.images import opened
from budwood.data.images.pixels import Bands, Tag, upright
from budwood.data.samples import Sample, Source
from budwood.errors import DataError


@dataclass(frozen=True)
class Frame:
    name: str
    image: Image.Image = field(repr=False)  # upright, in sRGB
    time: float | None = None  # in a video, in seconds
    boxes: Sequence[Box] | None = None
    notes: tuple[str, ...] = ()

    def pixels(self, size: int, edges: Edges | None = None) -> NDArray[np.uint8]:
        """Just as if that part had been saved as a file of its own."""
        return np.asarray(self.image.crop(edges).resize((size, size), Image.Resampling.BICUBIC))

    def decoded(self, size: int, box: Box | None = None) -> Decoded:
        pixels = self.pixels(size, box and box.edges)
        notes = () if box else self.notes
        return Decoded(self.name, box and box.label, pixels, digest_of(pixels), notes=notes)


def read_frame(sample: Sample, preprocessing: Preprocessing) -> Frame:
    """Any fault is a DataError."""
    with opened(sample.fetch(), preprocessing.version, bgr=preprocessing.bgr) as (picture, notes):
        turn = None if isinstance(picture, Bands) else picture.getexif().get(Tag.Orientation)
        image = upright(picture, preprocessing.version, preprocessing.value_range, notes)
    turn = getattr(picture, "orientation", turn)
    boxes = sample.boxes.within(image.size, turn, notes) if sample.boxes else None
    return Frame(sample.name, image, None, boxes, tuple(dict.fromkeys(notes)))


def with_boxes(name: str, fetch: Callable[[], object], boxes: Callable[[], Boxes]) -> Sample:
    try:
        return Sample(name, None, fetch, boxes())
    except DataError as error:
        return Sample.bad(name, str(error))


def subjects_of(given: Source) -> Source:
    """Each box as an image of its own, which any verb can take. `boxed` has the pictures."""
    pictures = replace(given, samples=lambda: map(_without_guesses, given), located=None)

    def samples() -> Iterator[Sample]:
        for picture in pictures:
            if picture.boxes is None:
                yield picture
                continue
            frame = lru_cache(1)(partial(read_frame, picture))
            for at, box in enumerate(picture.boxes.filled):
                cut = partial(_cut, frame, at)
                yield Sample(f"{picture.name}, box {at + 1}", box.label, picture.fetch, cut=cut)

    return replace(pictures, samples=samples, count=sum(1 for _ in samples()), boxed=pictures)


def _without_guesses(picture: Sample) -> Sample:
    return replace(picture, boxes=picture.boxes.likely()) if picture.boxes else picture


def _cut(frame: Callable[[Preprocessing], Frame], at: int, how: Preprocessing) -> Image.Image:
    whole = frame(how)
    return whole.image.crop((whole.boxes or [])[at].edges)


def are_boxes(labels: Any) -> bool:
    """Whether these are lists of records, and not names of classes."""
    if not isinstance(labels, list | tuple) or not all(isinstance(x, list) for x in labels):
        return False
    return bool(labels) and not any(isinstance(x, str | int) for own in labels for x in own)


def read_with_boxes(images: Any, boxes: Any) -> Source:
    """For each image, a list of records with `box` and `label`, as `predict` gives them."""
    images, boxes = memory.indexable(images), memory.indexable(boxes)
    if memory.is_one_image(images) or len(images) != len(boxes):
        raise DataError("Give a sequence of images, and a list of boxes for each.")

    def read(records: Any) -> Boxes:
        try:
            fields = [each if isinstance(each, dict) else vars(each) for each in records]
            return Boxes([Box.of(each["box"], each["label"] or "") for each in fields])
        except (KeyError, TypeError):
            raise DataError("each of its boxes must be a record with `box` and `label`") from None

    def samples() -> Iterator[Sample]:
        for at in range(len(images)):
            plain = memory.sample_of(images[at], None, at)
            yield with_boxes(plain.name, plain.fetch, partial(read, boxes[at]))

    return subjects_of(Source(samples, len(images)))
