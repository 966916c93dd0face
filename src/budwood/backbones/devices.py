"""Where to compute, and how many images at once."""

import logging
import threading
import warnings

import torch

from budwood.backbones.base import Backbone
from budwood.errors import BudwoodError

CPU_PIXELS = 8 * 224**2  # more would spill a layer's activations out of the cache
CARD_BYTES_PER_PIXEL = 4000


def choose_device(name: str | None, *, for_threads: bool = False) -> torch.device:
    """The named device, or else the best one that works: CUDA, then Apple's MPS, then the CPU."""
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *cards] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name is not None and name not in present:
        raise BudwoodError(f"There is no device {name!r} here. Choose from: {', '.join(present)}.")
    device = torch.device(name or present[0])
    if device.type == "mps" and (for_threads or not is_usable_here(device)):
        logging.getLogger("budwood").info("Apple's MPS cannot serve threads, so the CPU is used.")
        return torch.device("cpu")
    if device.type == "cpu" or (fault := _fault_of(device)) is None:
        return device
    if name is not None:
        raise BudwoodError(f"The device {name} cannot compute ({fault}). Use --device cpu.")
    logging.getLogger("budwood").warning(
        f"The device {device} cannot compute ({fault}), so the CPU is used."
    )
    return torch.device("cpu")


def is_usable_here(device: torch.device) -> bool:
    """MPS crashes the process under two threads (pytorch#197805), so the main one alone has it."""
    return device.type != "mps" or threading.current_thread() is threading.main_thread()


def _fault_of(device: torch.device) -> str | None:
    """A card may be present and yet be full, or too old for this build of torch."""
    try:
        with warnings.catch_warnings(action="ignore"):  # pages of them, for an old card
            square = torch.ones(2, 2, device=device)
            (square @ square).cpu()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0]
    return None


def batch_size_for(backbone: Backbone) -> int:
    pixels, most = CPU_PIXELS, 128
    if backbone.device.type == "cuda":
        memory = torch.cuda.get_device_properties(backbone.device).total_memory
        pixels, most = memory // CARD_BYTES_PER_PIXEL, 512
    return min(most, max(1, pixels // backbone.image_size**2))
