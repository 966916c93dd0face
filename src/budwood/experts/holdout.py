"""The few images of each class that an expert keeps apart, as features, to measure itself on.

They are those of the lowest hashes, so the choice does not depend on the order of learning.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from budwood.experts import policy


@dataclass(frozen=True)
class Rows:
    """What the network made of some images."""

    digests: list[bytes]
    labels: list[str]
    features: Tensor
    routing: Tensor  # the routing features

    def __len__(self) -> int:
        return len(self.digests)

    def __add__(self, other: Self) -> "Rows":
        return Rows.joined([self, other])

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        return Rows(
            [digest for part in parts for digest in part.digests],
            [label for part in parts for label in part.labels],
            torch.cat([part.features for part in parts]),
            torch.cat([part.routing for part in parts]),
        )

    @property
    def labelled(self) -> dict[bytes, str]:
        return dict(zip(self.digests, self.labels, strict=True))

    def split(self, chosen: Collection[bytes]) -> tuple["Rows", "Rows"]:
        """The chosen images, and the rest."""
        inside = [row for row, digest in enumerate(self.digests) if digest in chosen]
        outside = [row for row, digest in enumerate(self.digests) if digest not in chosen]
        return self._take(inside), self._take(outside)

    def _take(self, rows: list[int]) -> "Rows":
        digests, labels = [self.digests[r] for r in rows], [self.labels[r] for r in rows]
        return Rows(digests, labels, self.features[rows], self.routing[rows])

    def targets(self, classes: Sequence[str]) -> Tensor:
        places = {name: place for place, name in enumerate(classes)}
        return torch.tensor([places[label] for label in self.labels], dtype=torch.long)


def kept(candidates: Mapping[bytes, str], counts: Mapping[str, int]) -> set[bytes]:
    """The candidates worth keeping apart, for an expert with these images per class."""
    return _lowest(candidates, dict.fromkeys(counts, _quota(len(counts))))


def validated(candidates: Mapping[bytes, str], counts: Mapping[str, int]) -> set[bytes]:
    """Those of `kept` that their classes can spare. A class of one image spares none."""
    quota = _quota(len(counts))
    spared = {
        name: min(quota, max(1, count // policy.VALIDATED_ONE_IN), count - 1)
        for name, count in counts.items()
    }
    return _lowest(candidates, spared)


def _quota(classes: int) -> int:
    return min(policy.MOST_HELD_OUT_PER_CLASS, max(1, policy.HELD_OUT // classes))


def _lowest(candidates: Mapping[bytes, str], quotas: Mapping[str, int]) -> set[bytes]:
    by_class = defaultdict(list)
    for digest, label in candidates.items():
        by_class[label].append(digest)
    return {d for label, digests in by_class.items() for d in sorted(digests)[: quotas[label]]}
