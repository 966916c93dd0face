"""The expansion test (Eq. 6), and how its threshold λ is calibrated."""

import math
from dataclasses import dataclass

from torch import Tensor

from budwood.errors import BudwoodError

# λ stands this many standard errors above a familiar mean error. The held-out images are compared
# with one buffer, whereas a sliding buffer is tested at every batch and so needs more room.
HELD_OUT_MARGIN = 3
SLIDING_MARGIN = 5


@dataclass(frozen=True)
class Growth:
    """Why an expert was frozen. The stream's next image starts a new one."""

    samples_seen: int
    smallest_error: float | None  # None when there was no frozen expert to ask
    threshold: float | None
    reason: str


@dataclass
class ExpansionTest:
    """Finds a full buffer novel when even the best frozen expert's mean error reaches λ.

    A calibrated λ starts just above the last frozen expert's error on its held-out images, and
    follows the smallest error downward, so that any clear rise is noticed early.
    """

    threshold: float
    calibrated: bool

    def __post_init__(self) -> None:
        if not 0 <= self.threshold < math.inf:
            raise BudwoodError(
                f"The threshold must be finite and at least 0, not {self.threshold}."
            )

    def check(self, frozen_errors: Tensor, samples_seen: int) -> Growth | None:
        images, experts = frozen_errors.shape
        if not experts:
            reason = f"The first {images} images filled the buffer, with no frozen expert to ask."
            return Growth(samples_seen, None, None, reason)
        nearest = frozen_errors[:, frozen_errors.mean(dim=0).argmin()]
        smallest = float(nearest.mean())
        if smallest >= self.threshold:
            reason = (
                f"No frozen expert reconstructs the last {images} images: "
                f"the smallest error, {smallest:.2f}, reaches λ = {self.threshold:.2f}."
            )
            return Growth(samples_seen, smallest, self.threshold, reason)
        if self.calibrated:
            self.threshold = min(self.threshold, upper_bound(nearest, SLIDING_MARGIN))
        return None

    def restart(self, held_out_errors: Tensor) -> None:
        """An expert has been frozen, with these errors on images that it never trained on."""
        if self.calibrated and len(held_out_errors):
            self.threshold = upper_bound(held_out_errors, HELD_OUT_MARGIN)


def upper_bound(errors: Tensor, margin: float) -> float:
    return float(errors.mean() + margin * errors.std(correction=0) / math.sqrt(len(errors)))
