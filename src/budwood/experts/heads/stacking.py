"""The weights that join a head's readings: those under which held-out labels are likeliest."""

from functools import reduce

import torch
from torch import Tensor

from budwood.experts import policy

RIVALS = 16  # The classes that come nearest to an image's own say all that matters.
BARRIERS = [10.0**-power for power in range(2, 12)]
NO_WEIGHT = 1e-5
MOST_STEPS = 50  # for each barrier


def stacking_weights(logits: list[Tensor], targets: Tensor, groups: float) -> Tensor:
    """For each reading's logits, the sturdy one first. Every class counts the same.

    Each weight has a price, so a fragile reading gets none unless it mends mistakes that the sturdy
    one makes. The sturdy one's is calibration: n right answers support an error of about 1 / n.
    """
    if not len(targets) or logits[0].shape[1] == 1:
        return torch.tensor([policy.UNTESTED_WEIGHT] + [0.0] * (len(logits) - 1))
    order = reduce(Tensor.add_, logits[1:], logits[0].scatter(1, targets[:, None], torch.inf))
    columns = order.topk(min(RIVALS, order.shape[1])).indices  # the image's own class first
    rivals = torch.stack([each.gather(1, columns) for each in logits], dim=2).double()
    rivals = rivals - rivals[:, :1]
    shares = 1 / targets.bincount()[targets].double() / len(targets.unique())
    prices = shares.new_full([len(logits)], policy.FRAGILE_PRICE / groups**0.5)
    prices[0] = policy.STURDY_PRICE / groups

    # An interior-point method: a pull away from zero keeps each weight positive, and is let go.
    weights = torch.ones_like(prices)
    for barrier in BARRIERS:
        pulls = torch.full_like(prices, barrier)
        # The sturdy weight's stays, so that few groups cannot move it far from the untested one.
        pulls[0] = prices[0] * policy.UNTESTED_WEIGHT
        weights = _minimum(weights, rivals, shares, prices, pulls)
    return weights.where(weights > NO_WEIGHT, 0).float()


def _minimum(
    start: Tensor, rivals: Tensor, shares: Tensor, prices: Tensor, pulls: Tensor
) -> Tensor:
    """By Newton's method. The loss is convex, and not a number where a weight is negative."""

    def loss(weights: Tensor) -> Tensor:
        return shares @ (rivals @ weights).logsumexp(1) + prices @ weights - pulls @ weights.log()

    weights = start
    for _ in range(MOST_STEPS):
        chances = (rivals @ weights).softmax(dim=1)[..., None]
        expected = (chances * rivals).sum(dim=1)
        spread = (rivals - expected[:, None]) * (shares[:, None, None] * chances).sqrt()
        curvature = spread.flatten(0, 1).T @ spread.flatten(0, 1) + (pulls / weights**2).diag()
        gradient = shares @ expected + prices - pulls / weights
        step, now = torch.linalg.solve_ex(curvature, gradient).result, loss(weights)
        if not gradient @ step > pulls.min() / 100:
            break
        trials = (weights - step / 2**halvings for halvings in range(MOST_STEPS))
        weights = next((each for each in trials if loss(each) < now), weights)
    return weights
