"""The graph's last steps, in a model that has a normal class or a promise."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.config import DEFAULT_UNKNOWN_RATE
from budwood.experts.acceptance import NEVER, Limits
from budwood.experts.expert import Expert

TaskLimits = Sequence[Sequence[Limits | None]]  # by task and class; None if not calibrated


def inspected(expert: Expert, hidden: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
    """The label, scores, unknown, its level and the anomaly, after the expert's second look."""
    assert expert.inspector is not None
    classes = len(expert.classes)
    found = expert.inspector.judge(expert.backbone.patch_features(hidden), scores[None, :classes])
    own, level = found.probabilities[0], found.unknown_level[0]
    padded = F.pad(own, (0, len(scores) - classes))
    return own.argmax(dim=0), padded, level > 1 - DEFAULT_UNKNOWN_RATE, level, found.anomaly[0]


def uninspected(*answers: Tensor) -> tuple[Tensor, ...]:
    return *(each.clone() for each in answers), torch.full_like(answers[-1], math.nan)


def limits_table(limits: TaskLimits) -> Tensor:
    """Shaped (tasks, classes, 2). An uncalibrated task accepts nothing."""
    most = max(map(len, limits))
    padded = ([each or NEVER for each in own] + [NEVER] * (most - len(own)) for own in limits)
    return torch.tensor([[(each.least_score, each.most_anomaly) for each in own] for own in padded])


def accepted(
    table: Tensor, task: Tensor, label: Tensor, scores: Tensor, unknown: Tensor, *anomaly: Tensor
) -> tuple[Tensor]:
    """`Limits.admit`, in tensors."""
    least, most = table.flatten(0, 1).index_select(0, (task * table.shape[1] + label)[None])[0]
    is_within = ~unknown & (scores.amax(dim=0) >= least)
    return (is_within & ~(anomaly[0] > most) if anomaly else is_within,)
