"""Adapters: what one task changes in a frozen backbone."""

from budwood.adapters.base import Adapter
from budwood.adapters.full import Full
from budwood.adapters.head import Head
from budwood.adapters.mask_rkr import MaskRKR
from budwood.adapters.piggyback import Piggyback
from budwood.adapters.rkr import RKR
from budwood.adapters.sign_rkr import SignRKR

ADAPTERS: dict[str, type[Adapter]] = {
    adapter.name: adapter for adapter in (Head, Full, RKR, Piggyback, MaskRKR, SignRKR)
}

__all__ = ["ADAPTERS", "Adapter"]
