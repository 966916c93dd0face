"""The Continual Neural Dirichlet Process Mixture (Lee et al., 2020)."""

from budwood.baselines.cn_dpm.mixture import CNDPM

__all__ = ["CNDPM"]
