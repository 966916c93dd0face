"""Images' hashes, to and from tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from budwood.config import DIGEST_BYTES


def digests_tensor(digests: Sequence[bytes]) -> Tensor:
    return torch.tensor(np.frombuffer(b"".join(digests), np.uint8).reshape(-1, DIGEST_BYTES))


def digests_from(tensor: Tensor) -> list[bytes]:
    joined = tensor.numpy().tobytes()
    return [joined[start : start + DIGEST_BYTES] for start in range(0, len(joined), DIGEST_BYTES)]
