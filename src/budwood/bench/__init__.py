"""The papers' experiments, behind `budwood bench`. These names are for writing a method."""

from budwood.learners.base import Learner, Needs, Setting

__all__ = ["Learner", "Needs", "Setting"]
