"""Opens one image, whatever holds it, and refuses those that cannot be read faithfully."""

import io
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import IO, TypeVar

from PIL import Image, UnidentifiedImageError

from budwood.data import formats, limits
from budwood.data.images.arrays import array_to_picture, is_array
from budwood.data.images.budget import Budget
from budwood.data.images.pixels import (
    VERSION,
    Bands,
    Picture,
    UnsupportedImageError,
    as_picture,
    omissions,
    open_picture,
)
from budwood.errors import DataError
from budwood.paths import expanded
from budwood.wording import cause

PHOTO_FORMATS = ("JPEG", "MPO", "HEIF")
PIXEL_BUDGET = Budget(150_000_000)

AnyPicture = TypeVar("AnyPicture", bound=Picture)

# A caller's PIL image may still be unread, and may be handed to two threads.
_callers_images = threading.Lock()


@contextmanager
def opened(
    content: object, version: int = VERSION, *, bgr: bool = False
) -> Iterator[tuple[Picture, list[str]]]:
    """A picture that is ours to change, and the notes on it. Any fault is a DataError."""
    notes: list[str] = []
    try:
        if isinstance(content, Image.Image):
            with _callers_images:
                notes, image = omissions(content), _sized(content).copy()
            tiff_tags = getattr(content, "tag_v2", {}) if version > 1 else {}
            yield as_picture(image, version, tiff_tags), notes
        elif is_array(content):
            yield _sized(array_to_picture(content, bgr=bgr)), notes
        else:
            with _as_file(content) as file:
                picture = _sized(_identified(file, version, notes))
                nbytes = picture.nbytes if isinstance(picture, Bands) else 0
                with PIXEL_BUDGET.share(max(math.prod(picture.size), nbytes // 4)):
                    yield picture, notes
    except DataError:
        raise
    except UnsupportedImageError as error:
        raise DataError(str(error)) from None
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise DataError(f"the image has more than {most:,} pixels, over the limit") from None
    except Exception as error:  # Decoders raise a dozen unrelated types for damaged files.
        raise DataError(f"cannot be read: {cause(error)}") from error


def pixels_code() -> str:
    """The source of `open_picture` and `to_pixels`, for a program that has no budwood."""
    return files(__package__).joinpath("pixels.py").read_text("utf-8").split('"""', 2)[2].strip()


def may_be_deep(content: object) -> bool:
    """False where that is plain without opening or copying the image."""
    if isinstance(content, Image.Image):
        return content.mode.startswith(("I", "F"))
    return "int16" in str(getattr(content, "dtype", "")) if is_array(content) else True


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


def _identified(file: IO[bytes], version: int, notes: list[str]) -> Picture:
    try:
        return open_picture(file, version, notes)
    except (UnidentifiedImageError, UnsupportedImageError) as error:
        file.seek(0)
        if kind := formats.unread_format(getattr(file, "name", ""), file.read(256)):
            raise DataError(formats.not_read(kind)) from None
        if isinstance(error, UnsupportedImageError):
            raise
        raise DataError("not an image in a supported format, or its header is damaged") from None


def _sized(picture: AnyPicture) -> AnyPicture:
    is_photo = (
        isinstance(picture, Image.Image)
        and picture.format in PHOTO_FORMATS
        and picture.mode in ("RGB", "L")
    )
    limit = limits.PHOTO_PIXELS if is_photo else limits.PIXELS
    limit.check(math.prod(picture.size), "the image")
    limits.SIDE.check(max(picture.size), "the image")
    if isinstance(picture, Bands):
        limits.IMAGE_BYTES.check(picture.nbytes, "the image")
    if not min(picture.size):
        raise DataError("the image has no pixels")
    return picture
