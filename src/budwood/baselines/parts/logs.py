"""How a method reports a figure while it learns, without knowing who listens."""

from collections.abc import Callable
from contextvars import ContextVar

from torch import Tensor

LISTENER: ContextVar[Callable[[str, float], None] | None] = ContextVar("listener", default=None)


def log(name: str, value: float | Tensor) -> None:
    """Add a point to the run's curve of this name, in TensorBoard."""
    if listener := LISTENER.get():
        listener(name, value.item() if isinstance(value, Tensor) else float(value))
