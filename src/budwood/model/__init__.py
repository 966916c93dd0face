"""The verbs, on a model that lives in a folder."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from budwood.model.model import Model, repository_of

__all__ = ["Model", "repository_of"]


def __getattr__(name: str) -> object:
    """Imported on first use, so that a compiled model's prediction never waits for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'budwood.model' has no attribute '{name}'")
    return getattr(import_module("budwood.model.model"), name)
