"""Whether two lots of images are of one domain, by how they look and by what they show."""

from torch import Tensor

from budwood.experts.evidence import Exam
from budwood.routing import Descriptor

# Novelty is in nats a dimension. Between these two it cannot tell a new domain from new classes
# or a new camera, and other evidence decides.
FAMILIAR, ALIEN = 0.15, 0.6
ALIEN_ALONE = 0.9  # for one class, which is unlike even the rest of its domain


def novelty(a: Exam, b: Exam) -> float:
    """How much better each side's held-out images fit its own descriptor than the other's.

    One direction would not do: a broad domain finds a narrow one ordinary.
    """
    return _home_advantage(a, b) + _home_advantage(b, a)


def are_different_domains(a: Exam, b: Exam) -> bool:
    """For two exams under one network."""
    distance = novelty(a, b)
    if min(len(a.classes), len(b.classes)) == 1:
        return distance >= ALIEN_ALONE
    return distance >= ALIEN or (distance > FAMILIAR and (_is_far(a, b) or _is_far(b, a)))


def _home_advantage(home: Exam, away: Exam) -> float:
    summaries = home.questions.summaries
    return float((away.descriptor.costs(summaries) - home.descriptor.costs(summaries)).median())


def _is_far(home: Exam, away: Exam) -> bool:
    """Whether the other side lies too far off for new classes or a new camera to explain."""
    ours, theirs = home.questions, away.questions
    in_looks = _stretch(home.descriptor, ours.summaries, theirs.summaries)
    in_content = _stretch(home.feature_descriptor, ours.features, theirs.features)
    # A few classes are unlike even the rest of their domain.
    narrowness = max(1, 4 / len(home.classes))
    # A camera changes an image's looks nearly as much as its final features.
    return in_looks > 1.9 * narrowness or in_content > max(3 * narrowness, 2.3 * in_looks)


def _stretch(descriptor: Descriptor, own: Tensor, others: Tensor) -> float:
    """How many times further off the others lie than its own held-out images."""
    return float(descriptor.distances(others).median() / descriptor.distances(own).median())
