"""Whether images of new classes join the nearest expert, or are a domain that gets its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from budwood.backbones import batch_size_for
from budwood.learners.experts.expert import Expert
from budwood.learners.experts.lesson import Lesson
from budwood.learners.experts.network import Network
from budwood.learners.experts.novelty import ALIEN, FAMILIAR, are_different_domains, novelty
from budwood.learners.experts.teaching import SIGNIFICANT

FEWEST_TO_GROW = 20
WELL_SERVED = 0.95


class Verdict(NamedTuple):
    host: Expert | None  # None: grow
    reason: str


def place(lesson: Lesson, experts: Sequence[Expert], plain: Network) -> Verdict:
    if not experts:
        return Verdict(None, "The model had no expert to take them.")
    host = nearest(lesson, experts)
    if not plain.backbone.layers("later"):
        return Verdict(host, "A backbone that takes no adapter gains nothing from another expert.")
    if not _could_stand_alone(lesson):
        return Verdict(host, "Too few images or classes to tell a new domain, so the nearest one.")
    hosted, own = lesson.evidence(host.network).exam, host.evidence().exam
    if not own.questions:
        return Verdict(host, "No held-out images to tell a new domain by, so the nearest one.")

    distance = novelty(hosted, own)
    measure = f"novelty {distance:.2f} against '{host.name}'"
    known, new = Verdict(host, f"A known domain: {measure}."), f"A new domain: {measure}"
    if distance <= FAMILIAR:
        return known
    if distance >= ALIEN:
        return Verdict(None, f"{new}.")
    served = f"which gets {hosted.accuracy:.0%} of these held-out images right"
    if (hosted.accuracy or 0) >= WELL_SERVED:
        return Verdict(host, f"Served well: {measure}, {served}.")
    if host.network.file is None:
        return Verdict(None, f"{new}, {served}.") if are_different_domains(hosted, own) else known
    # An adapter helps in its own domain only. The stranger the images, the more it must help.
    alone = lesson.evidence(plain).exam
    served += f", where the plain backbone gets {alone.accuracy:.0%}"
    if hosted.lead_over(alone) > SIGNIFICANT * distance / ALIEN:
        return Verdict(host, f"A known domain: {measure}, {served}.")
    return Verdict(None, f"{new}, {served}.")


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
    runs = list(_runs(lesson))
    if len(runs) == 1 or not plain.backbone.layers("later"):
        return [lesson]
    groups: list[Lesson] = []
    for run in runs:
        exam = run.evidence(plain).exam
        others = [group.evidence(plain).exam for group in groups]
        closest = min(range(len(others)), key=lambda i: novelty(exam, others[i]), default=None)
        if closest is None or are_different_domains(exam, others[closest]):
            groups.append(run)
        else:
            groups[closest] += run
    return groups


def _runs(lesson: Lesson) -> Iterator[Lesson]:
    """Cut the images, in their order, wherever no class goes on, into parts that could grow."""
    digests, labels = list(lesson.labels), list(lesson.labels.values())
    last_seen = {label: position for position, label in enumerate(labels)}
    start = reach = 0
    for position, label in enumerate(labels):
        reach = max(reach, last_seen[label])
        if position == reach:
            run, rest = lesson.only(digests[start : reach + 1]), lesson.only(digests[reach + 1 :])
            if not rest or (_could_stand_alone(run) and _could_stand_alone(rest)):
                yield run
                start = reach + 1


def _could_stand_alone(lesson: Lesson) -> bool:
    counts = lesson.counts
    return len(lesson) >= FEWEST_TO_GROW and len(counts) >= 2 and max(counts.values()) >= 2
