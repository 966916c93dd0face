"""Acts on the options that say how to compute."""

from budwood.cli.output import warn


def use_threads(threads: int | None) -> None:
    if threads is not None:
        import torch

        torch.set_num_threads(threads)


def warn_if_fast(fast: bool) -> None:
    if fast:
        warn("--fast uses lower precision, so scores may differ slightly.")
