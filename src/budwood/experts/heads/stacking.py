"""The weights that join the views' heads: those under which held-out labels are likeliest."""

import torch
from torch import Tensor

RIVALS = 16  # The classes that come nearest to an image's own say all that matters.
USUAL_WEIGHT = 10.0  # of a view, where there is no held-out image to fit one to
STEPS = 40


def view_weights(logits: Tensor, targets: Tensor, groups: int) -> Tensor:
    """For logits shaped (views, images, classes). Every class counts the same.

    They are calibration too. A prior draws them towards each other while the groups are few.
    """
    views, images, classes = logits.shape
    start = torch.full((views,), USUAL_WEIGHT, dtype=torch.float64).log()
    if not images or classes == 1:
        return start.exp().float()
    order = logits.sum(dim=0).scatter(1, targets[:, None], torch.inf)
    columns = order.topk(min(RIVALS, classes)).indices  # the image's own class first
    logits = logits.gather(2, columns.expand(views, -1, -1)).double()
    shares = 1 / targets.bincount()[targets].double()
    shares /= shares.sum()
    # As in Platt scaling, n right answers support a probability of (n + 1) / (n + 2) at most.
    doubt = 1 / (groups + 2)
    truth = torch.full(columns.shape[1:], doubt / columns.shape[1], dtype=torch.float64)
    truth[0] += 1 - doubt
    # The second term only keeps weights finite where the images say nothing of them.
    prior = (torch.eye(views) - 1 / views + 1e-3 * torch.eye(views)).double() / groups

    def joined(log_weights: Tensor) -> Tensor:
        return torch.einsum("v,vnc->nc", log_weights.exp(), logits)

    def loss(log_weights: Tensor) -> Tensor:
        away = log_weights - start
        return away @ prior @ away - shares @ joined(log_weights).log_softmax(dim=1) @ truth

    log_weights = start
    for _ in range(STEPS):  # of Fisher scoring
        probabilities = joined(log_weights).softmax(dim=1)
        slopes = logits * log_weights.exp()[:, None, None]
        slopes -= (slopes * probabilities).sum(dim=2, keepdim=True)
        gradient = 2 * prior @ (log_weights - start) - slopes @ truth @ shares
        weighted = (slopes * (probabilities * shares[:, None]).sqrt()).flatten(1)
        step = torch.linalg.solve(weighted @ weighted.T + 2 * prior, gradient)
        step /= step.abs().max().clamp(min=1)
        before = loss(log_weights)
        while loss(log_weights - step) > before and step.abs().max() > 1e-5:
            step /= 2
        log_weights = log_weights - step
        if step.abs().max() < 1e-4:
            break
    return log_weights.exp().float()
