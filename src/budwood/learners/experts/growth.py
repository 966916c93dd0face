"""Whether images of new classes join the nearest expert, or are a domain that gets its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from budwood.backbones import batch_size_for
from budwood.learners.experts.evidence import Exam
from budwood.learners.experts.expert import Expert
from budwood.learners.experts.lesson import Lesson
from budwood.learners.experts.network import Network
from budwood.learners.experts.teaching import SIGNIFICANT

FEWEST_TO_GROW = 20
# Novelty is in nats a dimension. Below FAMILIAR nothing more is asked, and above ALIEN no adapter
# can be trusted to serve. In between, held-out accuracy decides if it can, and else `limit`.
FAMILIAR, ALIEN = 0.15, 0.8
WELL_SERVED = 0.95


class Verdict(NamedTuple):
    host: Expert | None  # None: grow
    reason: str


def place(lesson: Lesson, experts: Sequence[Expert], plain: Network) -> Verdict:
    if not experts:
        return Verdict(None, "The model had no expert yet.")
    host = nearest(lesson, experts)
    if not plain.backbone.layers("later"):
        return Verdict(host, "A backbone that takes no adapter gains nothing from another expert.")
    if not _could_stand_alone(lesson):
        return Verdict(host, "Too few images or classes to tell a new domain, so the nearest one.")
    hosted, own = lesson.evidence(host.network).exam, host.evidence().exam
    if not own.questions:
        return Verdict(host, "No held-out images to tell a new domain by, so the nearest one.")

    distance, most = novelty(hosted, own), limit(hosted, own)
    measure = f"novelty {distance:.2f} against '{host.name}', where the limit is {most:.2f}"
    if host.network.file and FAMILIAR < distance < ALIEN:
        alone = lesson.evidence(plain).exam
        if abs(lead := hosted.lead_over(alone)) > SIGNIFICANT:
            reason = (
                f"The adapter of '{host.name}' gets {hosted.accuracy:.0%} of these held-out "
                f"images right, and the plain backbone {alone.accuracy:.0%} ({measure})."
            )
            return Verdict(host if lead > 0 else None, reason)
    if distance <= most:
        return Verdict(host, f"A known domain: {measure}.")
    if distance < 2 * most and (hosted.accuracy or 0) >= WELL_SERVED:
        served = f"gets {hosted.accuracy:.0%} of these held-out images right"
        return Verdict(host, f"Somewhat new ({measure}), but that expert {served}.")
    return Verdict(None, f"A new domain: {measure}.")


@torch.no_grad()
def nearest(lesson: Lesson, experts: Sequence[Expert]) -> Expert:
    if len(experts) == 1:
        return experts[0]
    backbone = experts[0].network.backbone
    batches = lesson.sample(64).batches(batch_size_for(backbone))
    summaries = torch.cat([backbone.summary(backbone.shared(x)).cpu() for _, x in batches])
    return min(experts, key=lambda expert: float(expert.descriptor.costs(summaries).median()))


def novelty(a: Exam, b: Exam) -> float:
    """How much better each side's held-out images fit its own descriptor than the other's.

    One direction would not do: a broad domain finds a narrow one ordinary.
    """
    return _home_advantage(a, b) + _home_advantage(b, a)


def limit(a: Exam, b: Exam) -> float:
    """A few classes make a narrow descriptor, which differs even from the rest of its domain."""
    return 0.22 + 0.4 / min(len(a.classes), len(b.classes))


def domains(lesson: Lesson, plain: Network) -> list[Lesson]:
    """A stretch of a stream, sorted into lessons of one domain each."""
    runs = list(_runs(lesson))
    if len(runs) == 1 or not plain.backbone.layers("later"):
        return [lesson]
    groups: list[Lesson] = []
    for run in runs:
        exam = run.evidence(plain).exam
        others = [group.evidence(plain).exam for group in groups]
        excess = [novelty(exam, other) - limit(exam, other) for other in others]
        if excess and min(excess) <= 0:
            groups[excess.index(min(excess))] += run
        else:
            groups.append(run)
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


def _home_advantage(home: Exam, away: Exam) -> float:
    summaries = home.questions.summaries
    return float((away.descriptor.costs(summaries) - home.descriptor.costs(summaries)).median())
