from budwood.data.images.pixels import SIXTEEN_BITS  # noqa: F401 (until its last caller moves)
