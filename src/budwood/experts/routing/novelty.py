"""Whether two lots of images are of one domain.

Hold out a whole class. If the lots are one domain, its images lie as near to the other lot's
classes as to the rest of their own. Novelty is the mean log of how much nearer their own are.

Another camera is no other domain. If it were given an expert, the old classes would be sent there
whenever that camera saw them, and never be named.
"""

from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts import policy
from budwood.experts.heads.unknown import remoteness
from budwood.experts.heads.validation import is_gain
from budwood.experts.memory.rows import Rows
from budwood.experts.views import CONTENT, FINAL, ROUTING


class Novelty(NamedTuple):
    amount: float
    is_new_domain: bool
    is_camera: bool = False  # The lots differ, but as one domain does through two cameras.


class Lot(NamedTuple):
    """In one view."""

    features: Tensor
    targets: Tensor
    means: Tensor

    @classmethod
    def of(cls, rows: Rows, view: str) -> "Lot":
        classes = dict.fromkeys(rows.labels)
        features, targets = rows.features[view].values(), rows.targets(classes)
        totals = torch.zeros(len(classes), features.shape[1]).index_add_(0, targets, features)
        return cls(features, targets, totals / targets.bincount()[:, None])

    @property
    def variances(self) -> Tensor:
        return (self.features - self.means[self.targets]).square().mean(dim=0)

    def without(self, directions: Tensor) -> "Lot":
        features, means = (x - x @ directions.T @ directions for x in (self.features, self.means))
        return Lot(features, self.targets, means)


def novelty(a: Rows, b: Rows, meaning: slice | None = None) -> Novelty:
    """For rows under one network. Both ways, since a broad domain finds a narrow one ordinary."""
    a, b = sorted((_sample(a), _sample(b)), key=lambda rows: len(set(rows.labels)))
    if not a or len(set(b.labels)) == 1:
        return Novelty(0, False)
    views = [view for view in (*CONTENT, ROUTING) if view in a.features]
    lots = {view: (Lot.of(a, view), Lot.of(b, view)) for view in views}
    classes = len(set(a.labels))
    found = _measured(lots, min(m for fewest, m in policy.NOVEL.items() if classes >= fewest))
    if not found.is_new_domain:
        return found
    if are_kin(a, b, meaning):
        return Novelty(found.amount, False, is_camera=True)
    for view, (first, second) in lots.items():
        camera = _camera_directions(a, b, view)
        lots[view] = first.without(camera), second.without(camera)
    remains = _measured(lots, policy.NOVEL_PAST_CAMERA).is_new_domain
    return Novelty(found.amount, remains, is_camera=not remains)


def are_kin(a: Rows, b: Rows, meaning: slice | None) -> bool:
    """Whether the two lots' classes have nearly as much in common as those within each lot do.

    A real camera changes far more than augmentation shows, but little of what things are. It
    takes several classes a side, and `meaning` features that set unrelated things at right angles.
    """
    if meaning is None or not a or not b:
        return False
    first, second = (F.normalize(Lot.of(_sample(rows), FINAL).means[:, meaning]) for rows in (a, b))
    within = [(x @ x.T).fill_diagonal_(torch.nan).nanmean() for x in (first, second)]
    common = torch.stack([(first @ second.T).mean(), *within])
    # As log odds, which weigh a broad domain's small cosines and a narrow one's large ones alike.
    odds, distances = common.logit(eps=0.01), remoteness(common)
    # A camera moves a lot, but does not draw its classes much closer together.
    is_narrower = distances[0] - distances[1:].min() >= policy.KIN_OF_NARROWER
    return bool(odds[1:].mean() - odds[0] < policy.KIN and not is_narrower)


def estrangement(lesson: Rows, known: Rows) -> dict[str, float]:
    """For each class, by how much it misses being of the known images' domain. Below 0, it is.

    On average it must lie about as near to them as they do to each other. A broad domain finds
    anything so near, so its nearest known images must also be near, by their measure or by its own.
    A class whose name is known is measured against the images of that name.
    """
    lesson, known = _sample(lesson), _sample(known)
    views = [view for view in CONTENT if view in known.features]

    def between(a: Rows, b: Rows) -> Tensor:
        pairs = ([F.normalize(rows.features[v].values()) for rows in (a, b)] for v in views)
        distances = torch.stack([remoteness(x @ y.T) for x, y in pairs]).mean(dim=0)
        return distances.fill_diagonal_(torch.nan) if a is b else distances

    def nearest(distances: Tensor) -> Tensor:
        return distances.sort().values[:, : policy.NEAREST].nanmean()

    at_home, away, among = between(known, known), between(lesson, known), between(lesson, lesson)
    labels, known_labels = np.array(lesson.labels), np.array(known.labels)
    is_alike = torch.from_numpy(known_labels[:, None] == known_labels)
    usual = {
        is_known: nearest(at_home.where(is_alike == is_known, torch.nan)).nan_to_num(
            float(nearest(at_home))
        )
        for is_known in (False, True)
    }
    amounts = {}
    for label in set(lesson.labels):
        own, is_known = labels == label, label in known.labels
        distances = away[own][:, (known_labels == label) | (not is_known)]
        overall = distances.mean(dim=1).median() - at_home.nanmean() - policy.ESTRANGED
        # A lone image has no spread of its own, and gets just the margin.
        spread = among[own][:, own].nanmean().nan_to_num(float(usual[is_known]))
        bar = torch.maximum(usual[is_known], spread + policy.OWN_MEASURE) + policy.NEIGHBOURLY
        closest = nearest(distances) - bar
        amounts[label] = float(torch.maximum(overall, closest))
    return amounts


def _measured(lots: Mapping[str, tuple[Lot, Lot]], margin: float) -> Novelty:
    pairs = [_distances(a, b, view) for view, (a, b) in lots.items()]
    a_home, a_away, b_home, b_away = (torch.stack(x).mean(dim=0) for x in zip(*pairs, strict=True))
    if a_home.isnan().all():  # It has no other class, so the other lot shows what is usual.
        sides = {"a": a_away - b_home.mean()}
    else:
        sides = {"a": a_away - a_home, "b": b_away - b_home}
    beyond = {side: (advantages - margin).tolist() for side, advantages in sides.items()}
    return Novelty(margin + fmean(map(fmean, beyond.values())), is_gain(beyond))


def _camera_directions(a: Rows, b: Rows, view: str) -> Tensor:
    """Those along which photometric augmentation moved the features most, a row each."""
    changes = torch.cat([a.changes[view].values(), b.changes[view].values()])
    moved = changes[changes.any(dim=1)]
    return torch.linalg.svd(moved, full_matrices=False).Vh[: policy.CAMERA_DIRECTIONS]


def _sample(rows: Rows) -> Rows:
    usable = rows[rows.have(FINAL).nonzero()[:, 0].tolist()]
    order = sorted((rank, digest) for digest, rank in usable.ranks().items())
    return usable.split({digest for _, digest in order[: policy.VALIDATED]})[0]


def _distances(a: Lot, b: Lot, view: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each image's mean log distance to the other classes at home, and to those away."""
    variances = a.variances + b.variances
    scale = (variances + 0.1 * variances.mean() + 1e-12).sqrt()

    def to(means: Tensor, lot: Lot) -> Tensor:
        if view == ROUTING:
            return (torch.cdist(lot.features / scale, means / scale).square() + 1e-6).log()
        return remoteness(F.normalize(lot.features) @ F.normalize(means).T)

    def home(lot: Lot) -> Tensor:
        return to(lot.means, lot).scatter_(1, lot.targets[:, None], torch.nan).nanmean(dim=1)

    return home(a), to(b.means, a).mean(dim=1), home(b), to(a.means, b).mean(dim=1)
