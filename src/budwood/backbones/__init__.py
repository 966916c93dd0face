"""Frozen networks that turn pixels into features."""

from budwood.backbones.base import Backbone, Layer, Reach
from budwood.backbones.batches import batch_size_for
from budwood.backbones.devices import choose_device, mixed_precision
from budwood.backbones.loading import load_backbone

__all__ = [
    "Backbone",
    "Layer",
    "Reach",
    "batch_size_for",
    "choose_device",
    "load_backbone",
    "mixed_precision",
]
