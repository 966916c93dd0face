"""The Dynamic Scalable Self-Attention Ensemble (Ye and Bors, 2023), and its CNN twin."""

from budwood.baselines.dssae.ensemble import DSCNNE, DSSAE

__all__ = ["DSCNNE", "DSSAE"]
