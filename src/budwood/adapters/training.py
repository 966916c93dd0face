"""Gradient descent on an adapter, through a linear head that is thrown away afterwards."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budwood.adapters.base import Adapter
from budwood.backbones import Backbone, mixed_precision

HEAD_LEARNING_RATE = 3e-3
LABEL_SMOOTHING = 0.1
WARM_UP = 0.15


def training_precision(backbone: Backbone) -> AbstractContextManager[object]:
    """Up to 16 px a ResNet strides over 1×1 maps, where a CPU's bfloat16 gradients are garbage."""
    return mixed_precision(backbone.device) if backbone.image_size > 16 else nullcontext()


def train(
    adapter: Adapter,
    backbone: Backbone,
    head: nn.Linear,
    batches: Iterable[tuple[Tensor, Tensor]],
    steps: int,
) -> None:
    """One cycle of Adam over `steps` batches of inputs to `entry`, with their class indices."""
    device = backbone.device
    features_of = adapter.entry(adapter.train().attach(backbone))
    head_group = {"params": list(head.to(device).parameters()), "lr": HEAD_LEARNING_RATE}
    optimiser = torch.optim.Adam([*adapter.parameter_groups(), head_group], fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _one_cycle(step, steps))
    with torch.enable_grad():
        for inputs, targets in batches:
            with training_precision(backbone):
                features = features_of(inputs.to(device))
            logits = head(features)
            loss = F.cross_entropy(logits, targets.to(device), label_smoothing=LABEL_SMOOTHING)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    adapter.eval()


def _one_cycle(step: int, steps: int) -> float:
    """The share of the learning rate: a short linear rise, then a linear fall."""
    return min(1, (step + 1) / (WARM_UP * steps), (steps - step) / ((1 - WARM_UP) * steps))
