"""An adapter's many small tensors as a few flat ones, with masks and signs at one bit each."""

import math
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.errors import ModelError

Packed = Mapping[str, Tensor]
_TYPES = {"floats": torch.float32, "bits": torch.uint8, "rank": torch.int32}
_WORTH = 2.0 ** torch.arange(7, -1, -1)  # of a byte's bits
_BITS_OF_BYTE = torch.arange(256)[:, None] // _WORTH % 2


def pack(tensors: Sequence[Tensor], rank: int | None) -> dict[str, Tensor]:
    """Booleans go end to end into `bits` and the rest into `floats`. Shapes are not stored."""
    flat = [tensor.detach().flatten().cpu() for tensor in tensors]
    packed = {}
    if floats := [tensor for tensor in flat if tensor.dtype != torch.bool]:
        packed["floats"] = torch.cat(floats)
    if bits := [tensor for tensor in flat if tensor.dtype == torch.bool]:
        packed["bits"] = to_bytes(torch.cat(bits))
    if rank is not None:
        packed["rank"] = torch.tensor([rank], dtype=torch.int32)
    return packed


def to_bytes(bits: Tensor) -> Tensor:
    """Eight booleans to a byte, the first in the highest bit."""
    padded = F.pad(bits.cpu().flatten().float(), (0, -bits.numel() % 8))
    return (padded.view(-1, 8) * _WORTH).sum(dim=1).byte()


def to_bits(packed: Tensor) -> Tensor:
    """As floats."""
    return F.embedding(packed.int(), _BITS_OF_BYTE.to(packed.device)).flatten()


class Reader:
    """Hands back what `pack` was given, in the same order, to a caller who knows the shapes."""

    def __init__(self, packed: Packed, what: str) -> None:
        self._what = what
        for key, tensor in packed.items():
            if tensor.dtype != _TYPES.get(key) or tensor.dim() != 1:
                raise self._misfit(f"an unexpected tensor {key!r}")
        tensors = {key: packed.get(key, torch.empty(0, dtype=t)).cpu() for key, t in _TYPES.items()}
        self._ranks = packed["rank"].tolist() if "rank" in packed else []
        self._values = {"floats": tensors["floats"], "bits": to_bits(tensors["bits"]).bool()}
        self._read = {"floats": 0, "bits": 0}

    @property
    def rank(self) -> int:
        if len(self._ranks) != 1 or self._ranks[0] < 1:
            raise self._misfit("no valid rank")
        return self._ranks[0]

    @property
    def has_floats(self) -> bool:
        return len(self._values["floats"]) > self._read["floats"]

    def floats(self, shape: Sequence[int]) -> Tensor:
        # A copy is aligned as a trained tensor is, and alignment can decide a product's rounding.
        return self._take("floats", shape).clone()

    def bits(self, shape: Sequence[int]) -> Tensor:
        return self._take("bits", shape)

    def finish(self) -> None:
        if self.has_floats or len(self._values["bits"]) - self._read["bits"] >= 8:
            raise self._misfit("more values than the layers need")

    def _take(self, kind: str, shape: Sequence[int]) -> Tensor:
        start, end = self._read[kind], self._read[kind] + math.prod(shape)
        if end > len(self._values[kind]):
            raise self._misfit(f"too few {kind}")
        self._read[kind] = end
        return self._values[kind][start:end].view(tuple(shape))

    def _misfit(self, fault: str) -> ModelError:
        return ModelError(f"The stored {self._what} does not fit this backbone: it has {fault}.")
