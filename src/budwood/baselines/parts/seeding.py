from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def weights_from(generator: torch.Generator) -> Iterator[None]:
    """Layers built inside take their first weights from `generator`, not from torch's own."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(torch.randint(2**62, (), generator=generator)))
        yield
