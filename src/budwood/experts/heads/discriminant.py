"""One view's linear discriminant, with equal class priors, and its exact held-out outputs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from budwood.errors import ModelError
from budwood.experts import policy
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.sums import Sums


class HeldOut(NamedTuple):
    """Some images, each under the discriminant that its group is left out of.

    The first axis of `outputs` and `distances` is the image as it is, then as augmented.
    """

    outputs: Tensor  # (2, images, classes)
    distances: Tensor  # (2, images): squared Mahalanobis, to the mean of its class
    left: Tensor  # (images,): how many images that mean is of


class Discriminant:
    """Output c is (x - ½μ_c)·P·μ_c, where P inverts the scatter plus a ridge."""

    def __init__(self, sums: Sums) -> None:
        self.counts, known = sums.counts.clamp(min=1), sums.counts > 0
        self.centre = sums.means[known].sum(dim=0) / max(1, int(known.sum()))
        means = (sums.means - self.centre) * known[:, None]
        width, rows = len(self.centre), max(1, sums.rows)
        # The classes' own spread stands in where single or equal images show no variation.
        variation = sums.scatter.trace() / rows + 1e-3 * means.square().sum(dim=1).mean()
        floor = 1e-8 * self.centre.square().sum() + 1e-12
        ridge = (variation + floor) * max(policy.PRIOR, policy.LEAST_RIDGE * rows / width)
        scatter = sums.scatter.clone()
        scatter.diagonal().add_(ridge)
        self.factor, has_failed = torch.linalg.cholesky_ex(scatter)
        if has_failed:
            raise ModelError("The stored sums are impossible, so no head can be solved from them.")
        self.means = self._whitened(means)

    def weights(self) -> Tensor:
        """(width, classes), for features less `centre`."""
        return torch.linalg.solve_triangular(self.factor.T, self.means.T, upper=True)

    def bias(self) -> Tensor:
        return -self.means.square().sum(dim=1) / 2

    def held_out(
        self, rows: Rows, view: str, targets: Tensor, groups: Sequence[Sequence[int]]
    ) -> HeldOut:
        """For all the rows, which the groups divide up. Groups of one size are done together."""
        have = rows.have(view)
        points = self._whitened(rows.features[view].values() - self.centre)
        changes, changed = torch.zeros_like(points), have & (rows.changes[view].steps > 0)
        changes[changed] = self._whitened(rows.changes[view].values()[changed])
        result = HeldOut(
            torch.empty(2, len(rows), len(self.means)),
            torch.empty(2, len(rows)),
            torch.empty(len(rows)),
        )
        by_size = defaultdict(list)
        for group in groups:
            by_size[len(group)].append(group)
        for members in map(torch.tensor, by_size.values()):
            outputs, distances, left = self._leave_out(
                points[members], changes[members], have[members].float(), targets[members[:, 0]]
            )
            result.outputs[:, members] = outputs.unflatten(1, (2, -1)).transpose(0, 1)
            result.distances[:, members] = distances.unflatten(1, (2, -1)).transpose(0, 1)
            result.left[members] = left[:, None]
        return result

    def _leave_out(
        self, points: Tensor, changes: Tensor, have: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Batched over groups. A group takes a low-rank term UᵀAU out of the whitened scatter,
        so by Woodbury's identity P becomes I + Uᵀ(A⁻¹ - UUᵀ)⁻¹U, and no head is solved again.
        """
        means, counts = self.means[targets, None], self.counts[targets]
        residuals, left = (points - means) * have[..., None], counts - have.sum(dim=1)
        own_means = means - residuals.sum(dim=1, keepdim=True) / left[:, None, None]
        u = torch.cat([residuals, policy.AUGMENTED_WEIGHT**0.5 * changes], dim=1)
        ones = torch.cat([have, torch.zeros_like(have)], dim=1)[..., None]
        a_inverse = torch.eye(u.shape[1]) - ones @ ones.mT / counts[:, None, None]
        middle = torch.linalg.pinv((a_inverse - u @ u.mT).double(), hermitian=True).float()

        def squared_length(vectors: Tensor) -> Tensor:
            along = vectors @ u.mT
            return vectors.square().sum(dim=2) + (along @ middle * along).sum(dim=2)

        queries, means_along = torch.cat([points, points + changes], dim=1), u @ self.means.T
        stretched = middle @ means_along
        outputs = queries @ self.means.T + self.bias() + queries @ u.mT @ stretched
        outputs -= (means_along * stretched).sum(dim=1, keepdim=True) / 2
        distances = squared_length(queries - own_means).clamp(min=0)
        outputs[torch.arange(len(targets)), :, targets] = (squared_length(queries) - distances) / 2
        return outputs, distances, left

    def _whitened(self, rows: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, rows.T, upper=False).T.contiguous()
