"""Opens one image, whatever holds it, and refuses those that cannot be read faithfully."""

import io
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pillow_heif
from PIL import Image, UnidentifiedImageError

from budwood.data import limits
from budwood.data.arrays import array_to_image, is_array
from budwood.data.mending import mended
from budwood.errors import DataError
from budwood.paths import expanded
from budwood.wording import cause

# Naming the formats keeps out those, such as EPS, that Pillow hands to another program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".tif", ".tiff"),
    *(".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".hif"),
)
PHOTO_FORMATS = ("JPEG", "MPO", "HEIF")
PILLOWS_OWN_LIMIT = 2**30 // 12

pillow_heif.register_heif_opener()
# Pillow warns above its limit, and refuses above twice that. A program's own choice is left be.
if Image.MAX_IMAGE_PIXELS == PILLOWS_OWN_LIMIT:
    Image.MAX_IMAGE_PIXELS = limits.PHOTO_PIXELS.most // 2
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

# A caller's PIL image may still be unread, and may be handed to two threads.
_callers_images = threading.Lock()


@contextmanager
def opened(content: object) -> Iterator[tuple[Image.Image, int]]:
    """An image that is ours to change, and its number of frames. Any fault is a DataError."""
    try:
        if isinstance(content, Image.Image):
            with _callers_images:
                frames, image = _frames(content), _in_known_range(_sized(content)).copy()
            yield image, frames
        elif is_array(content):
            yield _sized(array_to_image(content)), 1
        else:
            with _as_file(content) as file, Image.open(file, formats=FORMATS) as image:
                frames = _frames(_sized(image))
                yield _in_known_range(mended(image)), frames
    except DataError:
        raise
    except UnidentifiedImageError:
        raise DataError("not an image in a supported format, or its header is damaged") from None
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise DataError(f"the image has more than {most:,} pixels, over the limit") from None
    except Exception as error:  # Decoders raise a dozen unrelated types for damaged files.
        raise DataError(f"cannot be read: {cause(error)}") from error


def _as_file(content: object) -> IO[bytes]:
    if isinstance(content, bytes | bytearray | memoryview):
        if not content:
            raise DataError("the file is empty")
        return io.BytesIO(content)
    if not isinstance(content, str | os.PathLike):
        raise DataError(f"a {type(content).__name__} is not a path, bytes, PIL image or array")
    path = expanded(content)
    if not path.exists():
        raise DataError("the link is broken" if path.is_symlink() else "no such file")
    if not path.is_file():  # Opening a pipe would wait for ever.
        raise DataError("not a regular file")
    if not path.stat().st_size:
        raise DataError("the file is empty")
    return path.open("rb")


def _sized(image: Image.Image) -> Image.Image:
    is_photo = image.format in PHOTO_FORMATS and image.mode in ("RGB", "L")
    limit = limits.PHOTO_PIXELS if is_photo else limits.PIXELS
    limit.check(image.width * image.height, "the image")
    limits.SIDE.check(max(image.size), "the image")
    if not min(image.size):
        raise DataError("the image has no pixels")
    return image


def _in_known_range(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F"):
        raise DataError("float or 32-bit pixels have no known range: save it with 8 or 16 bits")
    return image


def _frames(image: Image.Image) -> int:
    return getattr(image, "n_frames", 1)
