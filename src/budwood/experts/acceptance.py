"""What an answer must meet to be accepted, and not go to a person."""

import math
from dataclasses import dataclass

from budwood.config import DEFAULT_UNKNOWN_RATE


@dataclass(frozen=True)
class Limits:
    least_score: float = 0.0
    most_anomaly: float = math.inf

    def admit(self, score: float, anomaly: float, unknown_level: float) -> bool:
        """It takes tensors too. Where there is no anomaly, give 0."""
        is_ordinary = anomaly <= self.most_anomaly
        return is_familiar(unknown_level) & is_ordinary & (score >= self.least_score)


NEVER = Limits(least_score=math.inf)


def is_familiar(unknown_level: float) -> bool:
    """Always at the default rate, since another would change what the promise was made of."""
    return unknown_level <= 1 - DEFAULT_UNKNOWN_RATE
