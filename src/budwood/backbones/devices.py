"""Where to compute, and in what precision."""

from contextlib import AbstractContextManager, nullcontext

import torch

from budwood.errors import BudwoodError


def choose_device(name: str | None) -> torch.device:
    """The named device, or else the best one present: CUDA, then Apple's MPS, then the CPU."""
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *cards] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name is not None and name not in present:
        raise BudwoodError(f"There is no device {name!r} here. Choose from: {', '.join(present)}.")
    return torch.device(name or present[0])


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """A context for training: bfloat16 where the hardware has it, since emulating it is slow."""
    if _has_bfloat16(device):
        return torch.autocast(device.type, torch.bfloat16)
    return nullcontext()


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
