"""Whether two lots of images are of one domain, by how they look and by what they show."""

from budwood.learners.experts.evidence import Exam

# Novelty is in nats a dimension. Between these two it cannot tell a new domain from new classes
# or a new camera, and other evidence decides.
FAMILIAR, ALIEN = 0.15, 0.6
LARGEST_STRETCH = 3


def novelty(a: Exam, b: Exam) -> float:
    """How much better each side's held-out images fit its own descriptor than the other's.

    One direction would not do: a broad domain finds a narrow one ordinary.
    """
    return _home_advantage(a, b) + _home_advantage(b, a)


def are_different_domains(a: Exam, b: Exam) -> bool:
    """For two exams under the plain backbone."""
    looks = novelty(a, b)
    if looks <= FAMILIAR:
        return False
    # A few classes make a narrow descriptor, which differs even from the rest of its domain.
    if looks > 0.3 + 0.3 / min(len(a.classes), len(b.classes)):
        return True
    # The last blocks see through a camera, which the first ones do not.
    return max(_stretch(a, b), _stretch(b, a)) > LARGEST_STRETCH


def _home_advantage(home: Exam, away: Exam) -> float:
    summaries = home.questions.summaries
    return float((away.descriptor.costs(summaries) - home.descriptor.costs(summaries)).median())


def _stretch(home: Exam, away: Exam) -> float:
    """How many times further from one side's features the other's lie than its own."""
    distances = home.feature_descriptor.distances
    own, others = (distances(exam.questions.features).median() for exam in (home, away))
    return float(others / own)
