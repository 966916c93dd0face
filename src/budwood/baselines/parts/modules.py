"""Small things to do with any network."""

from collections.abc import Iterator
from contextlib import contextmanager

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
