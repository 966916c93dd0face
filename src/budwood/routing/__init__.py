"""Which expert an image belongs to, told from the shared blocks' output."""

from budwood.routing.descriptor import Descriptor, route

__all__ = ["Descriptor", "route"]
