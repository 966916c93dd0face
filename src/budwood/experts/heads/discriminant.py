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
    """Some images, each under the discriminant that its group is left out of, all whitened.

    The first axis of `products` and `lengths` is the image as it is, then as augmented.
    """

    products: Tensor  # (2, images, classes): of the image and each class's mean
    lengths: Tensor  # (2, images): the image's, squared
    mean_lengths: Tensor  # (images, classes): each class mean's, squared


class Discriminant:
    """Images and class means, less a centre, whitened by the scatter plus a ridge."""

    def __init__(self, sums: Sums) -> None:
        self.counts, known = sums.counts.clamp(min=1), sums.counts > 0
        self.centre = _robust_centre(sums.means, known)
        means = (sums.means - self.centre).mul_(known[:, None])
        width, rows = len(self.centre), max(1, sums.rows)
        # The classes' own spread stands in where single or equal images show no variation.
        variation = sums.scatter.trace() / rows + 1e-3 * means.norm(dim=1).median() ** 2
        floor = 1e-8 * self.centre.square().sum() + 1e-12
        ridge = (variation + floor) * max(policy.PRIOR, policy.LEAST_RIDGE * rows / width)
        scatter = sums.scatter.clone()
        scatter.diagonal().add_(ridge)
        self.factor, has_failed = torch.linalg.cholesky_ex(scatter)
        if has_failed:
            raise ModelError("The stored sums are impossible, so no head can be solved from them.")
        self.means = self._whitened(means)
        self.squares = self.means.norm(dim=1).square()

    def weights(self) -> Tensor:
        """(width, classes), for features less `centre`."""
        return torch.linalg.solve_triangular(self.factor.T, self.means.T, upper=True)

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
            torch.empty(len(rows), len(self.means)),
        )
        by_size = defaultdict(list)
        for group in groups:
            by_size[len(group)].append(group)
        for members in map(torch.tensor, by_size.values()):
            products, lengths, mean_lengths = self._leave_out(
                points[members], changes[members], have[members].float(), targets[members[:, 0]]
            )
            result.products[:, members] = products.unflatten(1, (2, -1)).transpose(0, 1)
            result.lengths[:, members] = lengths.unflatten(1, (2, -1)).transpose(0, 1)
            result.mean_lengths[members] = mean_lengths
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

        def product(a: Tensor, b: Tensor) -> Tensor:
            return (a * b).sum(dim=2) + (a @ u.mT @ middle * (b @ u.mT)).sum(dim=2)

        queries, means_along = torch.cat([points, points + changes], dim=1), u @ self.means.T
        stretched, own = middle @ means_along, torch.arange(len(targets))
        products, moved = points @ self.means.T, means_along[:, points.shape[1] :]
        products = torch.cat([products, products + moved / policy.AUGMENTED_WEIGHT**0.5], dim=1)
        products.baddbmm_(queries @ u.mT, stretched)
        mean_lengths = self.squares + (means_along * stretched).sum(1, True)
        products[own, :, targets] = product(queries, own_means)
        mean_lengths[own, :, targets] = product(own_means, own_means)
        return products, product(queries, queries).clamp(min=0), mean_lengths

    def _whitened(self, rows: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, rows.T, upper=False).T.contiguous()


def _robust_centre(means: Tensor, known: Tensor) -> Tensor:
    """Their mean, in which a class counts the less the further it lies beyond the usual one."""
    means = means[known]
    start = means.mean(dim=0)
    squares, shift = means.sub_(start).norm(dim=1).square(), torch.zeros_like(start)
    for _ in range(9):
        distances = (squares - 2 * (means @ shift) + shift @ shift).clamp(min=0) + 1e-20
        weights = (distances.median() / distances).clamp(max=1)
        shift = weights @ means / weights.sum().clamp(min=1e-30)
    return start + shift
