"""Transformers with dynamic token expansion (Douillard et al., 2022)."""

from budwood.baselines.dytox.learner import DyTox

__all__ = ["DyTox"]
