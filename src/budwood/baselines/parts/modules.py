"""Small things to do with any network."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Inside, BatchNorm neither looks at the batch nor learns from it."""
    network.eval()
    try:
        yield
    finally:
        network.train()


def bytes_of(network: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in network.state_dict().values())


@contextmanager
def weights_from(generator: torch.Generator) -> Iterator[None]:
    """Layers built inside take their first weights from `generator`, not from torch's own."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(torch.randint(2**62, (), generator=generator)))
        yield
