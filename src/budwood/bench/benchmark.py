"""A protocol's images, cut into tasks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from budwood.bench.catalogue import ORIGINALS, locate
from budwood.bench.images import Images
from budwood.bench.protocols import BaseProtocol
from budwood.data import (
    Columns,
    Decoded,
    Preprocessing,
    Sample,
    Source,
    decode,
    open_labelled,
    other_split,
)
from budwood.data.images import opened
from budwood.errors import DataError
from budwood.progress import Progress, track
from budwood.wording import counted, listed

HELD_OUT = 5  # one image in so many, where the data has no test split


@dataclass(frozen=True)
class Selection:
    """The part of a protocol that decides which pixels are read."""

    name: str
    image_size: int
    classes: int | None
    train_per_class: int | None
    test_per_class: int | None
    columns: Columns

    @classmethod
    def of(cls, name: str, protocol: BaseProtocol, columns: Columns) -> "Selection":
        limits = protocol.classes, protocol.train_per_class, protocol.test_per_class
        return cls(name, protocol.image_size, *limits, columns)


@dataclass(frozen=True)
class DataSet:
    train: Images
    test: Images
    differences: list[str]  # from the original, or whatever else qualifies a result
    left_out: Counter[str] = field(default_factory=Counter)  # training images, by class
    has_more_classes: bool = False  # than were read

    def split(self, tasks: int) -> list["DataSet"]:
        """Classes in name order, as evenly as they go."""
        groups = map(set, np.array_split(np.array(self.train.classes, dtype=object), tasks))
        return [
            DataSet(self.train.of_classes(g), self.test.of_classes(g), [], self.left_out)
            for g in groups
        ]

    @property
    def full_size(self) -> int:
        """The training images that these classes would have with no limit."""
        return len(self.train) + sum(self.left_out[name] for name in self.train.classes)


def read(selection: Selection, progress: Progress) -> DataSet:
    name, original = selection.name, ORIGINALS.get(selection.name)
    path, columns = locate(name, selection.columns)
    train = open_labelled(path, purpose="learn", columns=columns)
    test = _test_split(path, columns, original.test_split if original else "test")
    every_class = sorted({sample.label for sample in train if sample.label is not None})
    classes = set(every_class[: selection.classes])
    if len(classes) < 2:
        raise DataError(f"{name} has {counted(len(classes), 'class')}. A benchmark needs two.")

    offered: Counter[str | None] = Counter()

    def load(source: Source, per_class: int | None) -> Images:
        seen = offered if source is train else Counter()
        samples = _first_of_each(source, classes, per_class, seen)
        decoded = decode(samples, Preprocessing(selection.image_size))
        images = track(decoded, f"Reading {name}", None, progress)
        return Images.of(_readable(images, name), selection.image_size)

    if test:
        data = DataSet(
            load(train, selection.train_per_class), load(test, selection.test_per_class), []
        )
    else:
        limits = selection.train_per_class, selection.test_per_class
        data = _hold_out(load(train, None if None in limits else sum(limits)), *limits)  # type: ignore[arg-type]
    if most := selection.train_per_class:
        for label in classes:
            held = 0 if test else max(1, offered[label] // HELD_OUT)
            data.left_out[label] = max(0, offered[label] - held - most)
    if untested := classes - set(data.test.labels):
        raise DataError(f"{name} has no test images of {listed(sorted(untested))}.")
    if original:
        data.differences.extend(_differences(name, train, test))
    elif repeats := len(set(data.train.digests) & set(data.test.digests)):
        data.differences.append(f"{counted(repeats, 'test image')} also in the training split")
    return replace(data, has_more_classes=len(classes) < len(every_class))


def _test_split(path: Path, columns: Columns, preferred: str) -> Source | None:
    found = (other_split(path, name, columns=columns) for name in (preferred, "test", "val"))
    return next(filter(None, found), None)


def _first_of_each(
    source: Source, classes: set[str], most: int | None, seen: Counter[str | None]
) -> Iterator[Sample]:
    """Samples with no label are faults, and are passed on to be reported."""
    for sample in source:
        seen[sample.label] += 1
        is_wanted = sample.label in classes and (most is None or seen[sample.label] <= most)
        if is_wanted or sample.label is None:
            yield sample


def _readable(images: Iterable[Decoded], name: str) -> Iterator[Decoded]:
    image = None
    for image in images:
        if image.error:
            raise DataError(f"{image.name}: {image.error}. Mend or remove it.")
        yield image
    if image is None:
        raise DataError(f"The splits of {name} have no class in common.")


def _hold_out(images: Images, most_train: int | None, most_test: int | None) -> DataSet:
    """By hash, so that the choice ignores file names and no copy of an image is on both sides."""
    by_class = defaultdict(list)
    for _, place in sorted({digest: i for i, digest in enumerate(images.digests)}.items()):
        by_class[images.labels[place]].append(place)
    if lonely := [name for name in images.classes if len(by_class[name]) < 2]:
        raise DataError(f"Testing needs a second, different image of {listed(lonely)}.")
    train, test = [], []
    for places in by_class.values():
        held = max(1, len(places) // HELD_OUT)
        test += places[:held][:most_test]
        train += places[held:][:most_train]
    note = f"no test split, so {counted(len(test), 'image')} held out"
    return DataSet(images[train], images[test], [note])


def _differences(name: str, train: Source, test: Source | None) -> Iterator[str]:
    original, sizes = ORIGINALS[name], (train.count, test.count if test else 0)
    if sizes != (original.train_images, original.test_images):
        yield (
            f"this copy of {name} has {sizes[0]:,} training and {sizes[1]:,} test images, "
            f"not {original.train_images:,} and {original.test_images:,}"
        )
    with opened(next(iter(train)).fetch()) as (image, _):
        if original.lossless and getattr(image, "format", None) == "JPEG":
            yield f"this copy of {name} is stored as JPEG"
