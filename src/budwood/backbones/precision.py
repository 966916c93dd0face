"""In what precision to compute. Each choice holds for the calling thread only."""

from contextlib import AbstractContextManager, nullcontext

import torch


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """For training: bfloat16 where the hardware has it, since emulating it is slow."""
    if has_bfloat16(device):
        return torch.autocast(device.type, torch.bfloat16)
    return nullcontext()


def fast_precision(device: torch.device) -> AbstractContextManager[object]:
    """For prediction: the quickest that torch offers on this hardware."""
    if device.type == "cpu" or has_bfloat16(device):
        return mixed_precision(device)
    return torch.autocast(device.type, torch.float16)


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # The first test honours torch's own switch for an older instruction set.
    has_avx512 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    can_tell = hasattr(torch.cpu, "get_capabilities")  # the oldest torch that we take cannot
    return has_avx512 and can_tell and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
