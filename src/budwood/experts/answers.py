"""What prediction hands back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor


class Answer(NamedTuple):
    expert: str
    classes: Sequence[str]
    probabilities: "Tensor | NDArray[Any]"
    unknown_level: float  # about the share of taught images that look more familiar
    anomaly: float | None = None  # None unless the expert has a normal class
    patches: "Tensor | None" = None  # each one's own anomaly
    features: "dict[str, Tensor]" = {}  # the image's, as a batch of one, by view
