"""A protocol's images, cut into tasks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from budwood.bench.catalogue import ORIGINALS, locate
from budwood.bench.images import Decoding, Images
from budwood.bench.protocols import BY_NAME, SHUFFLED, BaseProtocol, Order
from budwood.data import Columns, Sample, Source, open_labelled, opened, other_split
from budwood.errors import DataError
from budwood.progress import Progress
from budwood.wording import counted, listed

HELD_OUT = 5  # one image in so many, for validation or where the data has no test split
FIRST_ORDER = 1993  # iCaRL's seed, which the field has kept


@dataclass(frozen=True)
class DataSet:
    train: Images
    test: Images
    differences: list[str] = field(default_factory=list)  # whatever qualifies a result
    left_out: Counter[str] = field(default_factory=Counter)  # training images, by group
    unread: frozenset[str] = frozenset()  # classes

    def order(self, wanted: Order, seed: int) -> list[str]:
        """Its classes, or its domains, as they are to come."""
        names = sorted(set(self.train.groups))
        if wanted == BY_NAME:
            return names
        if wanted == SHUFFLED:
            shuffle = np.random.RandomState(FIRST_ORDER + seed).permutation(len(names))
            return [names[place] for place in shuffle]
        every = sorted({*names, *self.unread})
        numbered = {str(place): name for place, name in enumerate(every)}
        given = wanted if set(wanted) <= set(every) else [numbered.get(n, n) for n in wanted]
        if strangers := [name for name in given if name not in every]:
            raise DataError(f"The data has no {listed(strangers)}, but {listed(every)}.")
        if wrong := [name for name in names if given.count(name) != 1]:
            raise DataError(f"The order must name each of these just once: {listed(wrong)}.")
        return [name for name in given if name in names]

    def split(self, protocol: BaseProtocol, seed: int) -> list["DataSet"]:
        """After any larger first task, as evenly as they go."""
        order, first = self.order(protocol.class_order, seed), protocol.first_task or 0
        rest = np.array_split(np.array(order[first:], dtype=object), protocol.tasks - bool(first))
        return [
            replace(self, train=self.train.of_groups(task), test=self.test.of_groups(task))
            for task in (set(order[:first]), *map(set, rest))
            if task
        ]

    @property
    def full_size(self) -> int:
        """The training images that it would have with no limit."""
        return len(self.train) + sum(self.left_out[name] for name in set(self.train.groups))

    @cached_property
    def fingerprint(self) -> str:
        return self.train.fingerprint() + self.test.fingerprint()


class Selection(NamedTuple):
    """The part of a protocol that decides which pixels are read."""

    data: tuple[str, ...]  # more than one only if each is a domain
    image_size: int
    classes: int | None
    train_per_class: int | None
    test_per_class: int | None
    by_domain: bool
    domain_column: str | None
    validation: bool
    permutations: int

    @classmethod
    def of(cls, data: tuple[str, ...], protocol: BaseProtocol) -> "Selection":
        shared = {name: getattr(protocol, name) for name in cls._fields[1:-1]}
        return cls(data, **shared, permutations=protocol.tasks * protocol.permuted)


class Split(NamedTuple):
    samples: Source
    domains: Source | str | None  # a second reading that has them as labels, or the only one

    def grouped(self) -> Iterator[tuple[Sample, str]]:
        has_many = isinstance(self.domains, Source)
        domains = (each.label for each in self.domains) if has_many else repeat(self.domains)  # type: ignore[union-attr]
        for sample, domain in zip(self.samples, domains, strict=has_many):
            if has_many and sample.label and not domain:
                raise DataError(f"{sample.name} has no domain.")
            yield sample, str(domain or sample.label)


def read(selection: Selection, columns: Columns, progress: Progress) -> DataSet:
    name = ", ".join(selection.data)
    train, test = zip(*(_open(each, selection, columns) for each in selection.data), strict=True)
    offered = Counter((s.label, group) for part in train for s, group in part.grouped() if s.label)
    every_class = sorted({label for label, _ in offered})
    classes = set(every_class[: selection.classes])
    if len(classes) < 2:
        raise DataError(f"{name} has {counted(len(classes), 'class')}. A benchmark needs two.")

    def load(parts: Sequence[Split], most: int | None) -> Images:
        def chosen() -> Iterator[tuple[Sample, str]]:
            seen: Counter[object] = Counter()
            for sample, group in (pair for part in parts for pair in part.grouped()):
                seen[key := (sample.label, group)] += 1
                is_wanted = sample.label in classes and (most is None or seen[key] <= most)
                if is_wanted or sample.label is None:  # a fault, which the decoding reports
                    yield sample, group

        if not (names := [(str(sample.label), group) for sample, group in chosen()]):
            raise DataError(f"The splits of {name} have no class in common.")
        stage, size = f"Reading {name}", selection.image_size
        store = Decoding(lambda: (sample for sample, _ in chosen()), size, stage, progress)
        labels, groups = map(list, zip(*names, strict=True))
        return Images(store, torch.arange(len(names)), labels, store.digests, groups)

    most_train, most_test = selection.train_per_class, selection.test_per_class
    if is_tested := all(test):
        data = DataSet(load(train, most_train), load(test, most_test))
    else:
        images = load(train, most_train and most_test and most_train + most_test)
        data = _hold_out(images, most_train, most_test)
        note = f"no test split, so {counted(len(data.test), 'image')} held out"
        if selection.validation:
            # Without a test split, the fifth that was just held out is the test set.
            has_test = all({"test", "val"} & set(part.samples.splits) for part in train)
            data = data if has_test else _hold_out(data.train, most_train, most_test)
            note = f"validation on {counted(len(data.test), 'held-out training image')}"
        data.differences.append(note)
    for (label, group), count in offered.items() if most_train else ():
        held = 0 if is_tested else max(1, count // HELD_OUT)
        data.left_out[group] += max(0, count - held - (most_train or 0)) * (label in classes)
    if untested := set(data.train.groups) - set(data.test.groups):
        raise DataError(f"{name} has no test images of {listed(sorted(untested))}.")
    if name in ORIGINALS:
        data.differences.extend(_differences(name, train[0], test[0]))
    elif repeats := len(set(data.train.digests) & set(data.test.digests)):
        data.differences.append(f"{counted(repeats, 'test image')} also in the training split")
    if count := selection.permutations:
        data = replace(data, train=data.train.permuted(count), test=data.test.permuted(count))
    elif selection.by_domain and data.train.groups == data.train.labels:
        raise DataError(f"{name} has no domains: '{selection.domain_column}' gives its classes.")
    return replace(data, unread=frozenset(every_class) - classes)


def _open(name: str, selection: Selection, columns: Columns) -> tuple[Split, Split | None]:
    """The training split, and any test split, which validation leaves unopened."""
    path, columns = locate(name, columns)

    is_unique = [Path(each).name for each in selection.data].count(Path(name).name) == 1

    def with_domains(samples: Source, split: str | None) -> Split:
        if column := selection.domain_column:
            other = replace(columns, label=column)
            return Split(samples, open_labelled(path, purpose="learn", split=split, columns=other))
        domain = Path(name).name if is_unique else name
        return Split(samples, domain if selection.by_domain else None)

    train = with_domains(open_labelled(path, purpose="learn", columns=columns), None)
    preferred = ORIGINALS[name].test_split if name in ORIGINALS else "test"
    for split in () if selection.validation else (preferred, "test", "val"):
        if test := other_split(path, split, columns=columns):
            return train, with_domains(test, split)
    return train, None


def _hold_out(images: Images, most_train: int | None, most_test: int | None) -> DataSet:
    """By hash, so that the choice ignores file names and no copy of an image is on both sides."""
    alike = defaultdict(list)
    for _, place in sorted({d: i for i, d in enumerate(images.digests)}.items()):
        alike[images.labels[place], images.groups[place]].append(place)
    plenty = {label for (label, _), places in alike.items() if len(places) > 1}
    if lonely := [name for name in images.classes if name not in plenty]:
        raise DataError(f"Testing needs a second, different image of {listed(lonely)}.")
    train, test = [], []
    for places in alike.values():
        held = max(len(places) > 1, len(places) // HELD_OUT)
        test += places[:held][:most_test]
        train += places[held:][:most_train]
    return DataSet(images[train], images[test])


def _differences(name: str, train: Split, test: Split | None) -> Iterator[str]:
    original = ORIGINALS[name]
    sizes = train.samples.count, test.samples.count if test else original.test_images
    if sizes != (original.train_images, original.test_images):
        tested = f" and {sizes[1]:,} test" if test else ""
        yield (
            f"this copy of {name} has {sizes[0]:,} training{tested} images, "
            f"not {original.train_images:,} and {original.test_images:,}"
        )
    with opened(next(iter(train.samples)).fetch()) as (image, _):
        if original.lossless and getattr(image, "format", None) == "JPEG":
            yield f"this copy of {name} is stored as JPEG"
