"""Where to compute."""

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
