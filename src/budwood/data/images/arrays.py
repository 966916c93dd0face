"""Arrays and tensors as images. Tensors are recognised by their methods, so torch is not needed."""

from typing import Any

import numpy as np
from PIL import Image

from budwood.data.images.pixels import Bands, Picture
from budwood.errors import DataError

CHANNELS = (1, 3, 4)


def is_array(value: object) -> bool:
    # numpy's own strings have a shape too.
    is_text = isinstance(value, str | bytes)
    return not is_text and hasattr(value, "shape") and hasattr(value, "__array__")


def is_batch(array: Any) -> bool:
    """Whether an array is a row of images. Three axes are one image if an end can be channels."""
    shape = array.shape
    if len(shape) == 3:
        return shape[0] not in CHANNELS and shape[2] not in CHANNELS
    return len(shape) != 2


def array_to_picture(array: Any, *, bgr: bool) -> Picture:
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() else array  # numpy has no bfloat16.
    values = _channels_last(np.asarray(array))
    if bgr and values.ndim == 3:
        values = values[..., [2, 1, 0, 3][: values.shape[2]]]
    if values.dtype.kind in "ui" and values.itemsize == 2:
        return Bands((values.shape[1], values.shape[0]), values.nbytes, lambda: values)
    return Image.fromarray(_as_integers(values))


def _channels_last(array: np.ndarray) -> np.ndarray:
    if array.ndim == 2 and array.size:
        return array
    if array.ndim != 3 or not array.size or is_batch(array):
        raise DataError(
            f"an array of shape {array.shape} is not an image: "
            "expected HW, HWC or CHW with 1, 3 or 4 channels"
        )
    if array.shape[0] in CHANNELS:
        if array.shape[2] in CHANNELS:
            raise DataError(f"an array of shape {array.shape} could be HWC or CHW: use a PIL image")
        array = array.transpose(1, 2, 0)
    return array[..., 0] if array.shape[2] == 1 else array


def _as_integers(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "fb":
        raise DataError(
            f"{array.dtype} pixels have no known range: use uint8, 16 bits, or floats in [0, 1]"
        )
    low, high = float(array.min()), float(array.max())
    slack = 0.5 / 255  # Interpolation leaves values a rounding error outside the range.
    if not -slack < low <= high < 1 + slack:
        raise DataError(f"float pixels must lie in [0, 1], and these span [{low:g}, {high:g}]")
    return np.rint(array.astype(np.float32) * 255).astype(np.uint8)
