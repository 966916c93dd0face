"""Every suite: its protocol, its methods, their published figures, and how it scales down."""

from budwood.bench.suites import der, dssae, mask_rkr, pretrained
from budwood.bench.suites.base import Options, Profile, Published, Suite

SUITES = mask_rkr.SUITES | dssae.SUITES | der.SUITES | pretrained.SUITES

__all__ = ["SUITES", "Options", "Profile", "Published", "Suite"]
