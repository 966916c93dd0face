"""Whether images of new classes join the nearest expert, or are a domain that gets its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from budwood.backbones import batch_size_for
from budwood.experts.expert import Expert
from budwood.experts.lesson import Lesson
from budwood.experts.network import Network
from budwood.experts.novelty import (
    ALIEN,
    are_different_domains,
    novelty,
)

FEWEST_TO_GROW = 20
WELL_SERVED = 0.95


class Verdict(NamedTuple):
    host: Expert | None  # None: grow
    reason: str


def place(lesson: Lesson, experts: Sequence[Expert], plain: Network, in_order: bool) -> Verdict:
    """`in_order` is for a stream, whose domains may well arrive one class at a time."""
    if not experts:
        return Verdict(None, "The model had no expert to take them.")
    host = nearest(lesson, experts)
    if not plain.backbone.layers("later"):
        return Verdict(host, "A backbone that takes no adapter gains nothing from another expert.")
    is_lone = len(lesson.counts) == 1
    if not _can_be_judged(lesson) or (is_lone and not (in_order and len(host.classes) > 1)):
        return Verdict(host, "Too few images or classes to tell a new domain, so the nearest one.")
    hosted, own = lesson.evidence(host.network).exam, host.evidence().exam
    if not own.questions:
        return Verdict(host, "No held-out images to tell a new domain by, so the nearest one.")

    distance = novelty(hosted, own)
    measure = f"novelty {distance:.2f} against '{host.name}'"
    if not are_different_domains(hosted, own):
        return Verdict(host, f"A known domain: {measure}.")
    if distance >= ALIEN or hosted.accuracy is None:
        return Verdict(None, f"A new domain: {measure}.")
    served = f"whose features get {hosted.accuracy:.0%} of these held-out images right"
    if hosted.accuracy >= WELL_SERVED:
        return Verdict(host, f"Served well: {measure}, {served}.")
    return Verdict(None, f"A new domain: {measure}, {served}.")


@torch.no_grad()
def nearest(lesson: Lesson, experts: Sequence[Expert]) -> Expert:
    if len(experts) == 1:
        return experts[0]
    backbone = experts[0].network.backbone
    batches = lesson.sample(64).batches(batch_size_for(backbone))
    summaries = torch.cat([backbone.summary(backbone.shared(x)).cpu() for _, x in batches])
    return min(experts, key=lambda expert: float(expert.descriptor.costs(summaries).median()))


def domains(lesson: Lesson, plain: Network) -> list[Lesson]:
    """A stretch of a stream, sorted into lessons of one domain each."""
    pieces = list(_pieces(lesson))
    if len(pieces) == 1 or not plain.backbone.layers("later"):
        return [lesson]
    runs = _runs(pieces, plain)
    groups, latest = [runs[0]], 0
    for run in runs[1:]:
        exam = run.evidence(plain).exam
        others = [group.evidence(plain).exam for group in groups]
        # A stream mostly stays in its domain, though a broad one may look nearer.
        if are_different_domains(exam, others[latest]):
            alike = [i for i, other in enumerate(others) if not are_different_domains(exam, other)]
            latest = min(alike, key=lambda i: novelty(exam, others[i]), default=len(groups))
        if latest == len(groups):
            groups.append(run)
        else:
            groups[latest] += run
    return groups


def _runs(pieces: Sequence[Lesson], plain: Network) -> list[Lesson]:
    """A lone class shows its domain badly, so it takes in the next, unless that is alien."""
    runs = [pieces[0]]
    for piece in pieces[1:]:
        exams = runs[-1].evidence(plain).exam, piece.evidence(plain).exam
        if len(runs[-1].counts) == 1 and not are_different_domains(*exams):
            runs[-1] += piece
        else:
            runs.append(piece)
    return runs


def _pieces(lesson: Lesson) -> Iterator[Lesson]:
    """Cut the images, in their order, wherever no class goes on."""
    digests, labels = list(lesson.labels), list(lesson.labels.values())
    last_seen = {label: position for position, label in enumerate(labels)}
    start = reach = 0
    for position, label in enumerate(labels):
        reach = max(reach, last_seen[label])
        if position == reach:
            piece, rest = lesson.only(digests[start : reach + 1]), lesson.only(digests[reach + 1 :])
            if not rest or (_can_be_judged(piece) and _can_be_judged(rest)):
                yield piece
                start = reach + 1


def _can_be_judged(lesson: Lesson) -> bool:
    return len(lesson) >= FEWEST_TO_GROW and max(lesson.counts.values()) >= 2
