"""The weights that join a head's readings: those under which held-out labels are likeliest."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from torch import Tensor

from budwood.experts import policy

RIVALS = 16  # The classes that come nearest to an image's own say all that matters.


def stacking_weights(logits: list[Tensor], targets: Tensor, groups: float) -> Tensor:
    """For each reading's logits, the sturdy one first. Every class counts the same.

    Each weight has a price, so a fragile reading gets none unless it mends mistakes that the sturdy
    one makes. The sturdy one's is calibration: n right answers support an error of about 1 / n.
    """
    weights = np.array([policy.UNTESTED_WEIGHT] + [0.0] * (len(logits) - 1))
    if not len(targets) or logits[0].shape[1] == 1:
        return torch.from_numpy(weights).float()
    order = torch.stack(logits).sum(dim=0).scatter_(1, targets[:, None], torch.inf)
    columns = order.topk(min(RIVALS, order.shape[1])).indices  # the image's own class first
    rivals = torch.stack([each.gather(1, columns) for each in logits], dim=2).double().numpy()
    rivals = rivals - rivals[:, :1]
    shares = (1 / targets.bincount()[targets].double() / len(targets.unique())).numpy()
    prices = np.full(len(logits), policy.FRAGILE_PRICE / groups**0.5)
    prices[0] = policy.STURDY_PRICE / groups

    # Untested, the sturdy weight stays where it starts, and few groups cannot move it far.
    pull = prices[0] * policy.UNTESTED_WEIGHT

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        joined = rivals @ weights
        loss = shares @ logsumexp(joined, axis=1) + prices @ weights - pull * np.log(weights[0])
        gradient = np.einsum("n,nc,ncv->v", shares, softmax(joined, axis=1), rivals) + prices
        gradient[0] -= pull / weights[0]
        return loss, gradient

    bounds = [(1e-3, None)] + [(0, None)] * (len(logits) - 1)
    found = minimize(loss_and_gradient, weights, jac=True, bounds=bounds, tol=1e-13)
    return torch.from_numpy(found.x).float()
