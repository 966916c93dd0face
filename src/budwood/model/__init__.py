"""The verbs, on a model that lives in a folder."""

from budwood.model.model import Model, repository_of

__all__ = ["Model", "repository_of"]
