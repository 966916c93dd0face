"""An expert's head: a linear function of each view, added up into one set of logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from budwood.experts.views import Features


@dataclass(frozen=True)
class Head:
    centres: Mapping[str, Tensor]  # (width,) by view
    weights: Mapping[str, Tensor]  # (width, classes); float16 values, to be multiplied by `units`
    units: Mapping[str, Tensor]
    bias: Tensor

    @classmethod
    def of(cls, centres: Mapping[str, Tensor], weights: Mapping[str, Tensor], bias: Tensor) -> Self:
        """Rounded as it is stored, so that an answer is the same before and after a reload."""
        units = {view: matrix.abs().max().clamp(min=1e-30) for view, matrix in weights.items()}
        rounded = {v: (weights[v] / units[v]).half().float().contiguous() for v in weights}
        return cls(centres, rounded, units, bias)

    def logits(self, features: Features) -> Tensor:
        logits = self.bias
        for view, centre in self.centres.items():
            logits = logits + (features[view] - centre) @ self.weights[view] * self.units[view]
        return logits

    def narrowed(self, places: Sequence[int]) -> Self:
        weights = {view: matrix[:, places] for view, matrix in self.weights.items()}
        return replace(self, weights=weights, bias=self.bias[places])
