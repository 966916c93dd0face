"""The verbs, on a model that lives in a folder."""

from budwood.model.verbs import Model

__all__ = ["Model"]
