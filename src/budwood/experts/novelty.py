"""Whether two lots of images are of one domain, by how they look and by what they show."""

from torch import Tensor

from budwood.experts import policy
from budwood.experts.router import Density
from budwood.experts.statistics import Validation


def novelty(a: Validation, b: Validation) -> float:
    """How much better each side's held-out images fit its own density than the other's.

    One direction would not do: a broad domain finds a narrow one ordinary.
    """
    return _likelihood_gap(a, b) + _likelihood_gap(b, a)


def are_different_domains(a: Validation, b: Validation) -> bool:
    """For two validations under one network."""
    distance = novelty(a, b)
    if min(len(a.classes), len(b.classes)) == 1:
        return distance >= policy.ALIEN_ALONE
    return distance >= policy.ALIEN or (
        distance > policy.FAMILIAR and (_is_far(a, b) or _is_far(b, a))
    )


def _likelihood_gap(home: Validation, away: Validation) -> float:
    routing = home.samples.routing
    theirs, ours = (side.density.negative_log_likelihood(routing) for side in (away, home))
    return float((theirs - ours).median())


def _is_far(home: Validation, away: Validation) -> bool:
    """Whether the other side lies too far off for new classes or a new camera to explain."""
    ours, theirs = home.samples, away.samples
    in_looks = _distance_ratio(home.density, ours.routing, theirs.routing)
    in_content = _distance_ratio(home.feature_density, ours.features, theirs.features)
    # A few classes are unlike even the rest of their domain.
    narrowness = max(1, policy.BROAD_CLASSES / len(home.classes))
    # A camera changes an image's looks nearly as much as its final features.
    far_in_content = max(policy.FAR_IN_CONTENT * narrowness, policy.CONTENT_OVER_LOOKS * in_looks)
    return in_looks > policy.FAR_IN_LOOKS * narrowness or in_content > far_in_content


def _distance_ratio(density: Density, own: Tensor, others: Tensor) -> float:
    """How many times further off the others lie than its own held-out images."""
    return float(density.distances(others).median() / density.distances(own).median())
