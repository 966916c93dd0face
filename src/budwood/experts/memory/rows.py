"""The features of single images. While they are few, they are smaller than their scatter matrix."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import compress
from typing import NamedTuple, Self

import torch
from torch import Tensor

from budwood.experts import policy
from budwood.experts.memory.sums import Sums
from budwood.experts.views import FINAL, ROUTING, Features

DOMAIN = ""  # the one class that all routing features are summed under


class Status(IntEnum):
    """How an image stands to the expert's adapter."""

    UNSEEN = 0  # Only such an image can validate.
    TRAINED = 1
    STALE = 2  # Its picture was gone when the adapter came, so it has no final features.


class Quantised(NamedTuple):
    """Rows as small integers, and the step that each row's are counted in."""

    codes: Tensor
    steps: Tensor

    @classmethod
    def of(cls, rows: Tensor, view: str) -> Self:
        # A narrow domain's routing features vary by little of their size.
        dtype = torch.int16 if view == ROUTING else torch.int8
        steps = rows.abs().amax(dim=1) / torch.iinfo(dtype).max
        return cls((rows / steps.clamp(min=1e-30)[:, None]).round().to(dtype), steps)

    def values(self) -> Tensor:
        return self.codes.float().mul_(self.steps[:, None])


Block = Mapping[str, Quantised]  # by view


@dataclass(frozen=True, eq=False)
class Rows:
    digests: list[bytes]
    labels: list[str]
    statuses: Tensor
    features: Block
    changes: Block  # what photometric augmentation added; zero for the images that had none

    @classmethod
    def of(cls, labels: Mapping[bytes, str], features: Features, changes: Features) -> Self:
        blocks = (
            {view: Quantised.of(rows, view) for view, rows in part.items()}
            for part in (features, changes)
        )
        statuses = torch.full((len(labels),), Status.UNSEEN, dtype=torch.uint8)
        return cls(list(labels), list(labels.values()), statuses, *blocks)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        def stacked(blocks: Sequence[Block]) -> Block:
            columns = {view: zip(*(b[view] for b in blocks), strict=True) for view in blocks[0]}
            return {view: Quantised(*map(torch.cat, both)) for view, both in columns.items()}

        return cls(
            [digest for part in parts for digest in part.digests],
            [label for part in parts for label in part.labels],
            torch.cat([part.statuses for part in parts]),
            stacked([part.features for part in parts]),
            stacked([part.changes for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, places: Sequence[int]) -> Self:
        index = torch.as_tensor(places, dtype=torch.long)
        blocks = (
            {view: Quantised(codes[index], steps[index]) for view, (codes, steps) in block.items()}
            for block in (self.features, self.changes)
        )
        digests, labels = [self.digests[p] for p in places], [self.labels[p] for p in places]
        return type(self)(digests, labels, self.statuses[index], *blocks)

    @property
    def labelled(self) -> dict[bytes, str]:
        return dict(zip(self.digests, self.labels, strict=True))

    def relabelled(self, labels: Mapping[bytes, str]) -> Self:
        return replace(self, labels=[labels.get(d, old) for d, old in self.labelled.items()])

    def marked(self, status: Status, digests: Collection[bytes]) -> Self:
        chosen = torch.tensor([digest in digests for digest in self.digests], dtype=torch.bool)
        return replace(self, statuses=self.statuses.masked_fill(chosen, status))

    def split(self, chosen: Collection[bytes]) -> tuple[Self, Self]:
        """The chosen images, and the rest."""
        inside = [place for place, digest in enumerate(self.digests) if digest in chosen]
        outside = [place for place, digest in enumerate(self.digests) if digest not in chosen]
        return self[inside], self[outside]

    def ranks(self) -> dict[bytes, int]:
        """Each image's place in its class by hash, which the order of learning cannot change."""
        earlier: Counter[str] = Counter()
        ranks = {}
        for digest, label in sorted(self.labelled.items()):
            ranks[digest] = earlier[label]
            earlier[label] += 1
        return ranks

    def targets(self, classes: Collection[str]) -> Tensor:
        places = {name: place for place, name in enumerate(classes)}
        return torch.tensor([places[label] for label in self.labels], dtype=torch.long)

    def have(self, view: str) -> Tensor:
        """Which images have features in this view."""
        return (self.statuses != Status.STALE) | (view != FINAL)

    def sums(self, view: str, among: Tensor | bool = True) -> Sums:
        """What augmentation changed counts as variation within a class, which heads then ignore."""
        have, (codes, steps) = self.have(view) & among, self.changes[view]
        labels = [DOMAIN] * len(self) if view == ROUTING else self.labels
        features = Quantised(*(part[have] for part in self.features[view]))
        sums = Sums.of(features.values(), list(compress(labels, have.tolist())))
        changed = have & (steps > 0)
        changes = Quantised(codes[changed], steps[changed]).values()
        return sums.widened(policy.AUGMENTED_WEIGHT**0.5 * changes)
