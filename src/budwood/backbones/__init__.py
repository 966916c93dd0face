"""Frozen networks that turn pixels into features."""

from budwood.backbones.base import Backbone, Layer, Reach
from budwood.backbones.devices import batch_size_for, choose_device, is_usable_here
from budwood.backbones.loading import load_backbone
from budwood.backbones.precision import fast_precision, mixed_precision

__all__ = [
    "Backbone",
    "Layer",
    "Reach",
    "batch_size_for",
    "choose_device",
    "fast_precision",
    "is_usable_here",
    "load_backbone",
    "mixed_precision",
]
