"""All that a finder has been taught, as sums that lessons add to in any order.

Pictures are grouped by the classes that were boxed in them, and a class is solved only from the
groups that boxed it. So a subject that was not asked for is never taken for background.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from budwood.subjects.finder import Finder
from budwood.subjects.sums import Sums

FIRST_CUT = 0.1  # until a held-out picture has measured one


class Marks(NamedTuple):
    """One picture's boxes, and how deep in tiles it was looked at."""

    boxes: Tensor  # in shares of its sides
    targets: Tensor  # their places among the group's classes
    depth: int


@dataclass(frozen=True)
class Group:
    classes: tuple[str | None, ...]  # None for one that is forgotten
    sums: Sums
    pictures: Mapping[bytes, Marks]


class Kind(NamedTuple):
    """What is known of one class."""

    heat: Tensor
    box: Tensor
    mend: Tensor
    cut: float = FIRST_CUT
    evidence: int = 0  # the held-out boxes that the cut was measured on
    depth: int = 0


@dataclass
class Memory:
    size: int  # of a view, in pixels
    kinds: dict[str, Kind] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)

    def finder(self, classes: Iterable[str]) -> Finder:
        heat, box, mend, cuts, *_ = zip(*(self.kinds[name] for name in classes), strict=True)
        return Finder(torch.stack(heat), torch.stack(box), torch.stack(mend), torch.tensor(cuts))

    def groups_of(self, digest: bytes) -> list[Group]:
        """Several only where two models that were taught the picture have been joined."""
        return [group for group in self.groups if digest in group.pictures]

    def add(self, new: Group) -> None:
        for at, old in enumerate(self.groups):
            if old.classes == new.classes and old.pictures.keys().isdisjoint(new.pictures):
                pictures = {**old.pictures, **new.pictures}
                self.groups[at] = Group(old.classes, old.sums.plus(new.sums), pictures)
                return
        self.groups.append(new)

    def remove(self, digest: bytes, sums: Sums) -> None:
        at = next(at for at, group in enumerate(self.groups) if digest in group.pictures)
        old = self.groups[at]
        rest = {other: marks for other, marks in old.pictures.items() if other != digest}
        self.groups[at : at + 1] = [Group(old.classes, old.sums.plus(sums, -1), rest)] * bool(rest)

    def solve(self, classes: Iterable[str | None]) -> None:
        """Those of the same groups share the work. One that has no box left is dropped."""
        alike: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name in sorted(set(filter(None, classes))):
            if any(_has_box(group, name) for group in self.groups):
                alike[*(at for at, g in enumerate(self.groups) if name in g.classes)].append(name)
            else:
                self.kinds.pop(name, None)
        for places, names in alike.items():
            groups = [self.groups[at] for at in places]
            every = sorted({name for group in groups for name in group.classes if name})
            parts = (group.sums.renumbered(group.classes, every) for group in groups)
            maps = dict(zip(every, reduce(Sums.plus, parts).solve(), strict=True))
            depth = max(marks.depth for group in groups for marks in group.pictures.values())
            for name in names:
                cut = self.kinds[name][3:5] if name in self.kinds else ()
                self.kinds[name] = Kind(*maps[name], *cut)._replace(depth=depth)

    def keep(self, classes: Collection[str]) -> None:
        """The others' heat goes. Their pictures stay only where a kept class was boxed too."""
        self.kinds = {name: kind for name, kind in self.kinds.items() if name in classes}
        groups, self.groups = self.groups, []
        for group in groups:
            names = tuple(name if name in classes else None for name in group.classes)
            if any(names):
                self.groups.append(
                    Group(names, group.sums.renumbered(group.classes, names), group.pictures)
                )

    def rename(self, old: str, new: str) -> None:
        """If `new` is known already, the two become one."""
        if is_merged := new in self.kinds:
            del self.kinds[old]
        self.kinds = {new if name == old else name: kind for name, kind in self.kinds.items()}
        for at, group in enumerate(self.groups):
            names = tuple(new if name == old else name for name in group.classes)
            self.groups[at] = Group(names, group.sums.renumbered(names, names), group.pictures)
        if is_merged and any(_has_box(group, new) for group in self.groups):
            self.solve([new])


def _has_box(group: Group, name: str) -> bool:
    targets = (at for marks in group.pictures.values() for at in marks.targets.tolist())
    return name in group.classes and any(group.classes[at] == name for at in targets)
