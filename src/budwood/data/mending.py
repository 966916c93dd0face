"""Rare kinds of image that Pillow opens, but would misread or give up on."""

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, TiffImageFile

WHITE_IS_ZERO = 0
GREY_STEPS = {"L;2": 85, "L;4": 17}


def mended(image: Image.Image) -> Image.Image:
    """`image` is fresh from `Image.open`, and may be changed."""
    if exif := image.info.get("exif"):
        try:
            Image.Exif().load(exif)
        except Exception:  # Whatever is wrong with it, the picture is still whole.
            del image.info["exif"]
    if image.format == "PNG" and "transparency" in image.info:
        _scale_hidden_colour(image)
    if image.format == "PPM" and image.mode == "I":  # 16-bit grey, in a 32-bit mode
        return image.convert("I;16")
    if isinstance(image, TiffImageFile) and image.mode.startswith("I;16"):
        return _full_range(image)
    return image


def _scale_hidden_colour(image: Image.Image) -> None:
    """Pillow scales the pixels to 8 bits, but not the value that marks the transparent ones."""
    layout, hidden = getattr(image, "tile")[0].args, image.info["transparency"]  # noqa: B009
    if layout in GREY_STEPS:
        image.info["transparency"] = hidden * GREY_STEPS[layout]
    elif layout == "RGB;16B":
        image.info["transparency"] = tuple(channel >> 8 for channel in hidden)


def _full_range(image: TiffImageFile) -> Image.Image:
    """Pillow leaves 12 bits unscaled, and inverts a white-is-zero image only up to 8 bits."""
    spare_bits = 16 - image.tag_v2[BITSPERSAMPLE][0]
    is_inverted = image.tag_v2.get(PHOTOMETRIC_INTERPRETATION) == WHITE_IS_ZERO
    if not spare_bits and not is_inverted:
        return image
    grey = np.asarray(image) << spare_bits
    return Image.fromarray(~grey if is_inverted else grey)
