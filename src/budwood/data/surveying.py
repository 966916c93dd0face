"""The pass over labelled data that finds every fault before any long work begins."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress, zip_longest
from typing import NamedTuple

import numpy as np

from budwood.data import limits
from budwood.data.decoding import Decoded, Preprocessing, decode
from budwood.data.samples import Positions, Source
from budwood.errors import DataError
from budwood.progress import Progress, silent, track
from budwood.wording import SHOWN, ImageNotes, counted, listed

IMBALANCE = 20  # The ratio of the largest class to the smallest that earns a warning.
MOST_LINES = 100

# Gives what `decode` does, though the pixels may be missing.
Look = Callable[[Source, Preprocessing], Iterable[Decoded]]


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


class Sighting(NamedTuple):
    name: str
    label: str


@dataclass(frozen=True)
class Survey:
    """The usable images' labels by digest, in order. It keeps no pixels: `read` fetches them."""

    labels: dict[bytes, str] = field(repr=False)
    skipped: list[Skipped]
    notes: list[str]
    source: Source = field(repr=False)
    preprocessing: Preprocessing
    _positions: Positions = field(repr=False)  # in the order of `labels`
    _name_at: Callable[[int], str] = field(repr=False)

    def find(self, wanted: Container[bytes]) -> tuple[list[bytes], Positions]:
        """The wanted images in order, and where they are in the source."""
        are_wanted = np.fromiter((digest in wanted for digest in self.labels), bool)
        return list(compress(self.labels, are_wanted)), self._positions[are_wanted]

    def names(self, wanted: Container[bytes]) -> Iterator[str]:
        return map(self._name_at, self.find(wanted)[1])

    def read(self, wanted: Container[bytes]) -> Iterator[Decoded]:
        """Decodes the wanted images again, once each and in order."""
        digests, positions = self.find(wanted)
        images = decode(self.source.at(positions), self.preprocessing)
        for digest, position, image in zip_longest(digests, positions, images):
            if image is None or (image.digest, image.label) != (digest, self.labels[digest]):
                raise DataError(
                    f"{self._name_at(position)} changed while it was being read. "
                    "Images must stay as they are, with no random transform, until the work ends."
                )
            yield image


def survey(
    source: Source,
    preprocessing: Preprocessing,
    *,
    skip_bad: bool,
    progress: Progress = silent,
    look: Look = decode,
) -> Survey:
    first: dict[bytes, str] = {}  # the label that each image came with first
    positions, names = array("q"), []  # Names are kept only where they cannot be found again.
    repeats: defaultdict[bytes, list[Sighting]] = defaultdict(list)
    classes: dict[str, str] = {}  # so that a class's images share one string
    bad: list[Skipped] = []
    image_notes = ImageNotes()
    images = track(look(source, preprocessing), "Checking images", source.count, progress)
    for position, image in enumerate(images):
        if source.located is None:
            names.append(image.name)
        if image.error or image.label is None:
            bad.append(Skipped(image.name, image.error or "it has no label"))
            continue
        label = classes.setdefault(image.label, image.label)
        limits.CLASSES.check(len(classes), f"The data up to {image.name}")
        image_notes.add(image.name, image.notes)
        if image.digest in first:
            repeats[image.digest].append(Sighting(image.name, label))
        else:
            first[image.digest] = label
            positions.append(position)

    if bad and first and not skip_bad:
        advice = "Mend or remove them, or pass over them with --skip-bad."
        raise DataError(f"{counted(len(bad), 'image')} cannot be used:\n{_lines(bad)}\n{advice}")
    name_at = names.__getitem__ if source.located is None else source.located.name
    for (digest, label), position in zip(first.items(), positions, strict=True):
        if digest in repeats:
            repeats[digest].insert(0, Sighting(name_at(position), label))
    duplicates, conflicts = _sort_repeats(repeats)
    usable = np.asarray(positions)[np.fromiter((d not in conflicts for d in first), bool)]
    for digest in conflicts:
        del first[digest]
    left_out = [skipped for group in conflicts.values() for skipped in group]
    if not first:
        faults = _lines(bad + left_out)
        raise DataError(f"There are no usable images:\n{faults}")

    notes = [
        *source.notes,
        *_skip_notes(len(bad), len(duplicates)),
        *image_notes,
        *_conflict_notes(list(conflicts.values())),
        *class_notes(Counter(first.values())),
    ]
    return Survey(first, bad + duplicates + left_out, notes, source, preprocessing, usable, name_at)


def _sort_repeats(
    repeats: dict[bytes, list[Sighting]],
) -> tuple[list[Skipped], dict[bytes, list[Skipped]]]:
    """The later copies of images with one label, and all copies of those with several."""
    duplicates, conflicts = [], {}
    for digest, copies in repeats.items():
        original, *later = copies
        labels = dict.fromkeys(copy.label for copy in copies)
        if len(labels) == 1:
            duplicates += [Skipped(copy.name, f"a duplicate of {original.name}") for copy in later]
        else:
            reason = f"the same image has conflicting labels: {listed(labels)}"
            conflicts[digest] = [Skipped(copy.name, reason) for copy in copies]
    return duplicates, conflicts


def _skip_notes(bad: int, duplicates: int) -> Iterator[str]:
    if bad:
        yield f"Skipped {counted(bad, 'bad image')}."
    if duplicates:
        yield f"Skipped {counted(duplicates, 'duplicate')}: identical images count once."


def _conflict_notes(conflicts: list[list[Skipped]]) -> Iterator[str]:
    for copies in conflicts[:SHOWN]:
        yield f"Left out {listed(copy.name for copy in copies)}, as {copies[0].reason}."
    if len(conflicts) > SHOWN:
        yield f"Left out {counted(len(conflicts) - SHOWN, 'more image')} with conflicting labels."


def class_notes(sizes: Counter[str]) -> Iterator[str]:
    if not (ranked := sizes.most_common()):
        return
    (largest, most), (smallest, fewest) = ranked[0], ranked[-1]
    if most >= IMBALANCE * fewest:
        yield (
            f"The classes are imbalanced: '{largest}' has {counted(most, 'image')} "
            f"and '{smallest}' has {fewest:,}."
        )
    spellings = defaultdict(list)
    for name in sorted(sizes):
        spellings[name.casefold()].append(name)
    for names in spellings.values():
        if len(names) > 1:
            yield f"The names {listed(names)} differ only by case, and are separate classes."
    parts = {name: set(re.split(r"\s*[|;,]\s*", name)) for name in sorted(sizes)}
    parts = {name: own if len(own) > 1 else set(name.split()) for name, own in parts.items()}
    if joined := [name for name in parts if len(parts[name]) > 1 and parts[name] <= sizes.keys()]:
        yield f"An image has one label, so each of these is a class of its own: {listed(joined)}."


def _lines(skipped: list[Skipped]) -> str:
    lines = [f"  {image.name}: {image.reason}" for image in skipped[:MOST_LINES]]
    if len(skipped) > MOST_LINES:
        lines.append(f"  ... and {len(skipped) - MOST_LINES:,} more.")
    return "\n".join(lines)
