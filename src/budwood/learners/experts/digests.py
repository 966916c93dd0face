"""Images' hashes, to and from tensors."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

SIZE = 16


def digest_of(image: Tensor) -> bytes:
    """The hash that `budwood.data` gives the same pixels."""
    return hashlib.sha256(image.permute(1, 2, 0).numpy().tobytes()).digest()[:SIZE]


def digests_tensor(digests: Sequence[bytes]) -> Tensor:
    return torch.tensor(np.frombuffer(b"".join(digests), np.uint8).reshape(-1, SIZE))


def digests_from(tensor: Tensor) -> list[bytes]:
    joined = tensor.numpy().tobytes()
    return [joined[start : start + SIZE] for start in range(0, len(joined), SIZE)]
