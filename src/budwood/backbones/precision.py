"""In what precision to compute. Each choice holds for the calling thread only."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import torch

_INT8 = ContextVar("int8", default=False)


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """For training: bfloat16 where the hardware has it, since emulating it is slow."""
    if has_bfloat16(device):
        return torch.autocast(device.type, torch.bfloat16)
    return nullcontext()


def fast_precision(device: torch.device) -> AbstractContextManager[object]:
    """For prediction: the quickest that the hardware offers."""
    if has_bfloat16(device):
        return mixed_precision(device)
    if device.type != "cpu":
        return torch.autocast(device.type, torch.float16)
    has_int8 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return _int8() if has_int8 else nullcontext()


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # The first test honours torch's own switch for an older instruction set.
    has_avx512 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and torch.cpu._is_avx512_bf16_supported()


def is_int8() -> bool:
    return _INT8.get()


@contextmanager
def _int8() -> Iterator[None]:
    token = _INT8.set(True)
    try:
        yield
    finally:
        _INT8.reset(token)
