"""One lesson of boxed pictures for a finder."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import zip_longest
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from budwood.backbones.pretrained import Pretrained
from budwood.data.boxes import Box
from budwood.subjects import geometry
from budwood.subjects.finder import Finder
from budwood.subjects.memory import Group, Marks, Memory
from budwood.subjects.scoring import edges_of
from budwood.subjects.sums import Sums
from budwood.subjects.view import PATCH, View

SMALLEST = 1.5  # patches across a class's usual subject, below which pictures are tiled
DEEPEST = 2
SAME_BOX = 0.7  # the overlap at which a new box takes the place of another class's old one
HELD_OUT_VIEWS, FOLDS = 24, 4
LOWEST_CUT = 0.01


class Plan(NamedTuple):
    """What a picture is to be taught as."""

    classes: tuple[str, ...]
    boxes: list[Box]
    depth: int


class Seen(NamedTuple):
    """A picture that helps to measure the cuts."""

    views: list[tuple[geometry.Array, View]]  # without their cached rows
    boxes: Sequence[Box]


@dataclass
class Teacher:
    """Boxes are in shares of their pictures' sides, and pictures go by their hashes."""

    memory: Memory
    backbone: Pretrained

    def plan(self, lesson: Mapping[bytes, Sequence[Box]]) -> dict[bytes, Plan]:
        """For the pictures that have something new. Boxes of other classes than the lesson's stay.

        A lesson without any box shows background to every class.
        """
        boxes = [box for own in lesson.values() for box in own]
        asked = {str(box.label) for box in boxes} or set(self.memory.kinds)
        known = [self.memory.kinds[name].depth for name in asked & self.memory.kinds.keys()]
        depth, plans = max([_depth_for(boxes, self.memory.size), *known]), {}
        for digest, new in lesson.items():
            classes, old, old_depth = self.taught(digest)
            replaced = geometry.overlaps(edges_of(old), edges_of(new)) > SAME_BOX
            staying = [
                b
                for b, r in zip(old, replaced, strict=True)
                if b.label not in asked and not r.any()
            ]
            plan = Plan(
                tuple(sorted(classes | asked)), sorted([*staying, *new]), max(depth, old_depth)
            )
            if plan[:2] != (tuple(sorted(classes)), old):
                plans[digest] = plan
        return plans

    def taught(self, digest: bytes) -> tuple[set[str], list[Box], int]:
        """The classes that were boxed in a picture, their boxes, and its depth."""
        classes, boxes, depth = set[str](), set[Box](), 0
        for group in self.memory.groups_of(digest):
            marks = group.pictures[digest]
            pairs = zip(marks.boxes.tolist(), marks.targets.tolist(), strict=True)
            boxes |= {Box.of(edges, group.classes[at]) for edges, at in pairs if group.classes[at]}
            classes, depth = classes.union(filter(None, group.classes)), max(depth, marks.depth)
        return classes, sorted(boxes), depth

    @torch.no_grad()
    def teach(
        self, plans: Mapping[bytes, Plan], pictures: Iterable[tuple[bytes, Image.Image]]
    ) -> None:
        chosen = _held_out(plans)
        held: dict[tuple[int, tuple[str, ...]], Sums] = {}
        seen: dict[int, list[Seen]] = defaultdict(list)
        for digest, image in pictures:
            classes, boxes, depth = plans[digest]
            views = self._views(image, depth)
            self._take_out(digest, views)
            targets = torch.tensor([classes.index(box.label) for box in boxes], dtype=torch.long)
            marks = Marks(torch.from_numpy(edges_of(boxes)), targets, depth)
            sums = _sums(digest, views, marks, len(classes))
            self.memory.add(Group(classes, sums, {digest: marks}))
            if digest in chosen:
                key = (fold := chosen.index(digest) % FOLDS), classes
                held[key] = held[key].plus(sums) if key in held else sums
                seen[fold].append(Seen([(place, replace(view)) for place, view in views], boxes))
        self.memory.solve(name for plan in plans.values() for name in plan.classes)

        strengths: dict[str, list[float]] = defaultdict(list)
        counts: Counter[str | None] = Counter()
        for fold, own in seen.items():
            lacking = {classes: sums for (at, classes), sums in held.items() if at == fold}
            without = self._without(chosen[fold::FOLDS], lacking)
            while own:  # Each is let go once it has been looked at.
                views, true = own.pop()
                counts.update(box.label for box in true if box.label in without.kinds)
                for name in without.kinds:
                    strengths[name] += _strengths(without.finder([name]), views)
        for name in filter(counts.__getitem__, strengths):
            self._measure_cut(name, strengths[name], counts[name])

    @torch.no_grad()
    def withdraw(self, pictures: Iterable[tuple[bytes, Image.Image]]) -> None:
        classes: set[str] = set()
        for digest, image in pictures:
            own, _, depth = self.taught(digest)
            self._take_out(digest, self._views(image, depth))
            classes |= own
        self.memory.solve(classes)

    def _views(self, image: Image.Image, depth: int) -> list[tuple[geometry.Array, View]]:
        tiles = geometry.tiles(image, self.memory.size, depth)
        return [(place, View.of(self.backbone, torch.from_numpy(x))) for place, x in tiles]

    def _take_out(self, digest: bytes, views: Sequence[tuple[geometry.Array, View]]) -> None:
        for group in self.memory.groups_of(digest):
            sums = _sums(digest, views, group.pictures[digest], len(group.classes))
            self.memory.remove(digest, sums.renumbered(group.classes, group.classes))

    def _without(self, digests: Sequence[bytes], sums: Mapping[tuple[str, ...], Sums]) -> Memory:
        rest, lacking = Memory(self.memory.size), dict(sums)
        for group in self.memory.groups:
            pictures = {d: marks for d, marks in group.pictures.items() if d not in digests}
            if len(pictures) < len(group.pictures):
                group = replace(group, sums=group.sums.plus(lacking[group.classes], -1))  # type: ignore[index]
            rest.groups += [replace(group, pictures=pictures)] * bool(pictures)
        rest.solve(name for classes in sums for name in classes)
        return rest

    def _measure_cut(self, name: str, strengths: list[float], boxes: int) -> None:
        """Where as many are found as there are. Each lesson has its say by its number of boxes."""
        last, first_left = [*sorted(strengths, reverse=True), *[0] * (boxes + 1)][
            boxes - 1 : boxes + 1
        ]
        kind, cut = self.memory.kinds[name], max(LOWEST_CUT, (last + first_left) / 2)
        evidence = kind.evidence + boxes
        cut = (kind.cut * kind.evidence + cut * boxes) / evidence
        self.memory.kinds[name] = kind._replace(cut=cut, evidence=evidence)


def _depth_for(boxes: Sequence[Box], size: int) -> int:
    sides = defaultdict(list)
    for box, area in zip(boxes, geometry.areas(edges_of(boxes)), strict=True):
        sides[box.label].append(math.sqrt(area) * size / PATCH)
    usual = min(map(median, sides.values()), default=SMALLEST)
    return min(DEEPEST, max(0, math.ceil(math.log2(SMALLEST / usual))))


def _held_out(plans: Mapping[bytes, Plan]) -> list[bytes]:
    """Each class in turn gives a picture, so that a rare one is measured too."""
    by_class = defaultdict(list)
    for digest in sorted(plans):
        for label in sorted({box.label or "" for box in plans[digest].boxes}) or [""]:
            by_class[label].append(digest)
    turns = dict.fromkeys(d for turn in zip_longest(*by_class.values()) for d in turn if d)
    depth = max(plan.depth for plan in plans.values())
    return list(turns)[: max(FOLDS, HELD_OUT_VIEWS // 2**depth)]


def _sums(
    digest: bytes, views: Sequence[tuple[geometry.Array, View]], marks: Marks, classes: int
) -> Sums:
    def of_each() -> Iterator[Sums]:
        for place, view in views:
            start, sides = np.tile(place[:2], 2), np.tile(place[2:] - place[:2], 2)
            if sides[0] * 2**marks.depth >= 1:
                boxes = (marks.boxes.numpy() - start) / sides
                shown = geometry.areas(boxes.clip(0, 1)) > geometry.areas(boxes) / 2
                own, seed = torch.from_numpy(boxes[shown]).float(), int.from_bytes(digest[:4])
                yield Sums.of(view, own, marks.targets[torch.from_numpy(shown)], classes, seed)

    return reduce(Sums.plus, of_each())


def _strengths(finder: Finder, views: Sequence[tuple[geometry.Array, View]]) -> list[float]:
    looks = ([place, *map(np.asarray, finder.candidates(view)[:2])] for place, view in views)
    return geometry.finds(looks, LOWEST_CUT / 10)[1].tolist()
