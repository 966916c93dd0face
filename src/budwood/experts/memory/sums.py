"""All that a linear head needs to know of the images it was taught."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Sums:
    """A count and a total per class, and the within-class scatter. Order has no effect on them."""

    classes: tuple[str, ...]
    counts: Tensor  # (classes,); may hold zeros
    totals: Tensor  # (classes, width)
    scatter: Tensor  # (width, width)
    rows: int  # behind the scatter, which keeps those of forgotten classes

    @classmethod
    def of(cls, features: Tensor, labels: Sequence[str]) -> Self:
        places = {name: place for place, name in enumerate(dict.fromkeys(labels))}
        targets = torch.tensor([places[label] for label in labels], dtype=torch.long)
        counts = targets.bincount().float()
        totals = features.new_zeros(len(places), features.shape[1]).index_add_(0, targets, features)
        deviations = (totals / counts[:, None])[targets].sub_(features)
        return cls(tuple(places), counts, totals, _outer_sum(deviations), len(labels))

    @cached_property
    def means(self) -> Tensor:
        return self.totals / self.counts.clamp(min=1)[:, None]

    def counted(self) -> Counter[str]:
        return Counter(dict(zip(self.classes, map(int, self.counts.tolist()), strict=True)))

    def __add__(self, other: Self) -> "Sums":
        places = {name: n for n, name in enumerate(dict.fromkeys(self.classes + other.classes))}
        theirs = torch.tensor([places[name] for name in other.classes], dtype=torch.long)
        added = len(places) - len(self.classes)
        counts = F.pad(self.counts, (0, added)).index_add_(0, theirs, other.counts)
        totals = F.pad(self.totals, (0, 0, 0, added)).index_add_(0, theirs, other.totals)
        common = [name for name in other.classes if places[name] < len(self.classes)]
        gaps = _gaps(self.over(common), other.over(common))
        scatter = (self.scatter + other.scatter).addmm_(gaps.T, gaps)
        return Sums(tuple(places), counts, totals, scatter, self.rows + other.rows)

    def __sub__(self, part: Self) -> "Sums":
        part = part.over(self.classes)
        counts = self.counts - part.counts
        totals = (self.totals - part.totals) * (counts > 0)[:, None]
        rest = Sums(self.classes, counts, totals, self.scatter, self.rows - part.rows)
        gaps = _gaps(rest, part)
        # The part is computed afresh, so it is only close to what was added, and taking it out
        # can leave a negative variance.
        variances, axes = eigh(self.scatter - part.scatter - gaps.T @ gaps)
        return replace(rest, scatter=axes * variances.clamp(min=0) @ axes.T)

    def over(self, classes: Sequence[str]) -> Self:
        """Just these classes, in this order. The scatter stays whole."""
        if tuple(classes) == self.classes:
            return self
        if not self.classes:
            counts, totals = torch.zeros(len(classes)), torch.zeros(len(classes), len(self.scatter))
        else:
            places = {name: place for place, name in enumerate(self.classes)}
            rows = torch.tensor([places.get(name, -1) for name in classes], dtype=torch.long)
            counts, totals = self.counts[rows], self.totals[rows]
            counts[rows < 0], totals[rows < 0] = 0, 0
        return replace(self, classes=tuple(classes), counts=counts, totals=totals)

    def merged(self, old: str, new: str) -> "Sums":
        """The gap between the two classes' means becomes variation within the one."""
        moved = replace(self.over([old]), classes=(new,), scatter=self.scatter * 0, rows=0)
        return self.over([name for name in self.classes if name != old]) + moved

    def widened(self, differences: Tensor) -> Self:
        """With these directions counted as variation within a class, which a head then ignores."""
        return replace(self, scatter=_outer_sum(differences).add_(self.scatter))


def eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues, rising, and eigenvectors of a symmetric float32 matrix.

    A few or equal images leave a matrix of little but rounding errors. Their products underflow
    in float32, where LAPACK then fails to converge or returns NaN, but not in float64.
    """
    with suppress(torch.linalg.LinAlgError):
        values, vectors = torch.linalg.eigh(matrix)
        if values.isfinite().all() and vectors.isfinite().all():
            return values, vectors
    values, vectors = torch.linalg.eigh(matrix.double())
    return values.float(), vectors.float()


def _gaps(a: Sums, b: Sums) -> Tensor:
    """Rows whose outer products are the scatter that comes of joining two halves of each class."""
    both = (a.counts > 0) & (b.counts > 0)
    weights = (a.counts * b.counts / (a.counts + b.counts))[both].sqrt()
    return weights[:, None] * (a.means - b.means)[both]


def _outer_sum(rows: Tensor) -> Tensor:
    return rows.T @ rows  # not by oneDNN, which keeps megabytes of kernels for each new shape
