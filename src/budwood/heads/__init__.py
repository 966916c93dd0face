"""From features to labels, by sums that new images and classes are simply added to."""

from budwood.heads.ridge import RidgeHead
from budwood.heads.sums import Sums
from budwood.heads.unknown import UnknownDetector

__all__ = ["RidgeHead", "Sums", "UnknownDetector"]
