"""The one path from an image file to what a network sees.

It imports nothing of budwood, since every export's example.py carries a copy of it.
"""

import io
import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

Range = tuple[float, float]
Tag = ExifTags.Base

VERSION = 3  # A model keeps the version that it was made with: its answers and hashes depend on it.
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF"]  # EPS would run a program.
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = 0, 1, 2  # TIFF's photometric interpretations
PREMULTIPLIED_ALPHA, ALPHA = 1, 2  # TIFF's kinds of extra band
NO_DATA = 42113  # the TIFF tag in which GDAL names the value of empty pixels
LARGEST_FRAME = 9_000_000  # pixels: 4K video is below it, and a phone's photos are above
LARGEST_PHOTO = 250_000_000
SIXTEEN_BITS = 0, 65535
STRIP = 256  # rows converted at a time, to spare memory

with suppress(ImportError):
    from pillow_heif import register_heif_opener

    register_heif_opener()
    FORMATS.append("HEIF")

# Pillow's limits refuse a phone's largest photos, and an editor's history in a PNG.
# A program's own choices are left be.
if Image.MAX_IMAGE_PIXELS == 2**30 // 12:
    Image.MAX_IMAGE_PIXELS = LARGEST_PHOTO // 2  # It warns above this, and refuses above twice.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
if PngImagePlugin.MAX_TEXT_CHUNK == 2**20:
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


class UnsupportedImageError(OSError):
    """A sound file that has no faithful reading. The message says why."""


@dataclass
class Bands:
    """An image whose values Pillow would clip or coarsen. It is decoded on first use."""

    size: tuple[int, int]
    nbytes: int
    decode: Callable[[], NDArray[Any]]  # gives (height, width, band): grey or RGB, then any alpha
    is_deep: bool = True  # anything but unsigned 8 bits
    full_range: Range = SIXTEEN_BITS
    white_is_zero: bool = False
    premultiplied: bool = False
    profile: bytes | None = None
    orientation: int | None = None
    no_data: float | None = None

    @cached_property
    def planes(self) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """The colours, and the alpha if there is one."""
        values = np.atleast_3d(self.decode())
        return (values, None) if values.shape[2] % 2 else (values[..., :-1], values[..., -1:])

    @cached_property
    def span(self) -> Range:
        """The lowest and the highest value that can be seen."""
        return _span(self._visible())

    def _visible(self) -> NDArray[Any]:
        colours, alpha = self.planes
        values = colours if alpha is None else colours[alpha[..., 0] > 0]
        return values if self.no_data is None else values[~_equal(values, self.no_data)]

    def own_range(self) -> Range:
        return _range_around(self.span, self.planes[0].dtype)

    def share_beyond(self, value_range: Range) -> float:
        """Of the visible values, those that lie over a sixteenth of the range outside it."""
        values, (low, high) = self._visible(), value_range
        beyond = (values < low - (high - low) / 16) | (values > high + (high - low) / 16)
        return np.count_nonzero(beyond) / max(values.size, 1)

    def to_image(self, value_range: Range) -> Image.Image:
        colours, alpha = self.planes
        values = _eight_bits(colours, value_range)
        if self.no_data is not None:
            values[_equal(colours, self.no_data)] = 0  # as NaN is
        values = ~values if self.white_is_zero else values
        if alpha is not None:
            alpha = _eight_bits(alpha, _range_around(_span(alpha), alpha.dtype))
            values = np.dstack([values, alpha])
        mode = ("L", "LA", "RGB", "RGBA")[values.shape[2] - 1]
        stored_mode = mode.replace("A", "a") if self.premultiplied else mode
        image = Image.frombytes(stored_mode, values.shape[1::-1], values.tobytes()).convert(mode)
        image.info["icc_profile"] = self.profile
        image.getexif()[Tag.Orientation] = self.orientation
        return image


Picture = Image.Image | Bands


def open_picture(file: IO[bytes], version: int, notes: list[str]) -> Picture:
    """Reads only the header. Whatever will be left out is added to `notes`."""
    is_tiff = file.read(4) in TIFF_SIGNATURES
    try:
        image = Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        if not is_tiff:
            raise
        return _tiff_bands(file, version, notes)
    if version > 1 and is_tiff and _is_beyond_pillow(image, version):
        return _tiff_bands(file, version, notes)
    notes += omissions(image)
    _mend(image)
    if version > 1 and (decode := _sixteen_bits(image, file, version)):
        return _bands(image, 1 if image.mode == "I" else 4, decode)
    return as_picture(image, version, getattr(image, "tag_v2", {}))


def as_picture(image: Image.Image, version: int, tiff_tags: Any) -> Picture:
    """Pillow's own conversion of deep grey clips it at 255."""
    if not image.mode.startswith(("I", "F")):
        return image
    if version == 1 and image.mode in ("I", "F") and (image.format, image.mode) != ("PPM", "I"):
        raise _needs_a_range("float, signed or 32-bit pixels have no known range")

    def decode() -> NDArray[Any]:
        grey, hidden = np.asarray(image), image.info.get("transparency")
        return grey if hidden is None else np.dstack([grey, (grey != hidden) * np.uint8(255)])

    bands = _bands(image, 2, decode)
    bands.full_range = 0, 2 ** tiff_tags.get(Tag.BitsPerSample, [16])[0] - 1
    bands.white_is_zero = tiff_tags.get(Tag.PhotometricInterpretation) == WHITE_IS_ZERO
    return bands


def omissions(image: Image.Image) -> list[str]:
    try:
        has_several = getattr(image, "n_frames", 1) > 1
    except (SyntaxError, OSError):  # a later page that Pillow cannot read
        has_several = True
        image.seek(0)
    extra_bands = getattr(image, "tag_v2", {}).get(Tag.ExtraSamples, ())
    return _omissions(has_several, len(extra_bands), bool(extra_bands) and "A" in image.mode)


def to_pixels(
    picture: Picture,
    size: int,
    version: int = VERSION,
    value_range: Range | None = None,
    notes: list[str] | None = None,
) -> NDArray[np.uint8]:
    """Upright sRGB on white, squashed to size × size × 3. `picture` is used up."""
    return np.asarray(upright(picture, version, value_range, [] if notes is None else notes, size))


def upright(
    picture: Picture,
    version: int,
    value_range: Range | None,
    notes: list[str],
    size: int | None = None,
) -> Image.Image:
    """As `to_pixels`, but without `size` it keeps its own."""
    picture = as_picture(picture, version, {}) if isinstance(picture, Image.Image) else picture
    if isinstance(picture, Bands):
        image = picture.to_image(_range_to_use(picture, version, value_range, notes))
    else:
        image = _loaded(picture, size, version)
    profile = image.info.get("icc_profile") if version > 1 else None
    to_srgb = _to_srgb(profile, image.mode, notes) if profile else None
    # Parse the EXIF and drop its bytes: Pillow would rewrite them, and fails on malformed tags.
    image.getexif()
    image.info.pop("exif", None)
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        image = _on_white(image)
    mode = to_srgb.input_mode if to_srgb else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    image = image.resize((size, size) if size else image.size, Image.Resampling.BICUBIC)
    image = to_srgb.apply(image) if to_srgb else image
    image.info.clear()  # or a part of it would be turned, or have its colours converted, again
    return image


def _on_white(image: Image.Image) -> Image.Image:
    result = Image.new("RGB", image.size)
    for top in range(0, image.height, STRIP):
        strip = image.crop((0, top, image.width, min(top + STRIP, image.height))).convert("RGBA")
        result.paste(Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip), (0, top))
    return result


def _range_to_use(bands: Bands, version: int, stored: Range | None, notes: list[str]) -> Range:
    if not bands.is_deep:
        return 0, 255
    low, high = (bands.full_range if version == 1 else stored) or bands.own_range()
    shown = f"{low:,.10g} to {high:,.10g}"
    if version > 1 and not stored:
        notes.append(f"The model has no range, so values were scaled from {shown}")
    elif bands.span[0] < low or bands.span[1] > high:
        notes.append(f"Values outside the model's range, {shown}, were clipped")
    elif 0 < bands.span[1] - bands.span[0] < (high - low) / 16:
        notes.append(f"Values fill under a sixteenth of the model's range, {shown}")
    return low, high


def _range_around(span: Range, dtype: np.dtype[Any]) -> Range:
    """The usual range that holds these values: that of 8, 10, 12, ... bits, or a float's 0 to 1."""
    low, high = span
    bits = math.ceil(math.log2(max(high, 1) + 1))
    if dtype.kind != "f" or bits > 1:
        bits = max(bits + bits % 2, 0 if dtype.kind == "f" else 8)
    return -(2.0 ** math.ceil(math.log2(-low))) if low < 0 else 0.0, 2.0**bits - 1


def _span(values: NDArray[Any]) -> Range:
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(values.min()), float(values.max())) if values.size else (0, 0)


def _equal(values: NDArray[Any], written: float) -> NDArray[np.bool_]:
    """A float that was written as text may have lost its last digits."""
    slack = abs(written) * 1e-5 if values.dtype.kind == "f" else 0
    return (values >= np.float64(written - slack)) & (values <= np.float64(written + slack))


def _eight_bits(values: NDArray[Any], value_range: Range) -> NDArray[np.uint8]:
    """256 equal steps. For a range of whole bits, that is the top 8 of them."""
    low, high = value_range
    result = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), STRIP):
        steps = (values[top : top + STRIP].astype(float) - low) * 256 / (high - low)
        result[top : top + STRIP] = np.nan_to_num(steps.clip(0, 255))
    return result


def _loaded(image: Image.Image, size: int | None, version: int) -> Image.Image:
    # A reduced scale is several times faster, but differs from the same frame decoded elsewhere.
    is_reduced = version == 1 or math.prod(image.size) > LARGEST_FRAME
    least = (size, size) if size and is_reduced else None
    if version < 3 or image.format != "HEIF":  # whose draft is the camera's thumbnail
        image.draft(None, least)
    file = getattr(image, "fp", None)
    try:
        image.load()
    except OSError:
        if image.format in ("JPEG", "MPO") and file and (whole := _unended_jpeg(file, least)):
            return whole
        if image.format == "TIFF" and file and version > 1:  # a codec that Pillow's build lacks
            bands = _tiff_bands(file, version, [])
            if not bands.is_deep and bands.nbytes <= 4 * max(math.prod(image.size), LARGEST_FRAME):
                return bands.to_image((0, 255))
        raise
    return image


def _unended_jpeg(file: IO[bytes], least: tuple[int, int] | None) -> Image.Image | None:
    """Some phones leave out the end marker. The picture is whole if no later byte can change it."""
    file.seek(0)
    data = file.read()
    header = data.rfind(b"\xff\xda") + 2  # of the last scan, which must hold the finest detail
    scan = header + int.from_bytes(data[header : header + 2], "big")
    if data[scan - 2 : scan] not in (b"\x3f\x00", b"\x3f\x10"):
        return None
    trailer = re.compile(rb"\xff[^\x00\xc4\xd0-\xd7]").search(data, scan)  # no part of a scan
    data = data[: trailer.start()] if trailer else data
    filler = b"".join(bytes(range(170, 0, -1)) + bytes([0xFF, 0xD0 + n]) for n in range(8))
    ended, filled = (Image.open(io.BytesIO(data + end + b"\xff\xd9")) for end in (b"", filler))
    with suppress(OSError):
        for image in ended, filled:
            _mend(image)
            image.draft(None, least)
        if ended.tobytes() == filled.tobytes():
            return ended
    return None


def _to_srgb(profile: bytes, mode: str, notes: list[str]) -> ImageCms.ImageCmsTransform | None:
    space = "CMYK" if mode == "CMYK" else "RGB"
    if profile[16:20] == b"GRAY" and mode in ("1", "L", "LA", "P"):
        space = "L"
    try:
        return _transform(profile, space)
    except (ImageCms.PyCMSError, OSError):
        notes.append("A damaged or unsuitable colour profile was ignored")
        return None


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB under any name, so that such a file equals its decoded frame."""
    srgb = ImageCms.createProfile("sRGB")
    transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    cube = np.indices((16, 16, 16), np.uint8).reshape(3, 64, 64).transpose(1, 2, 0) * np.uint8(17)
    probe = Image.fromarray(cube).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 3 else None


def _mend(image: Any) -> None:
    if exif := image.info.get("exif"):
        try:
            Image.Exif().load(exif)
        except Exception:  # Whatever is wrong with it, the picture is still whole.
            del image.info["exif"]
    if image.format == "PNG" and "transparency" in image.info:
        # Pillow scales the pixels to 8 bits, but not the value that marks the transparent ones.
        layout, hidden = image.tile[0].args, image.info["transparency"]
        if step := {"L;2": 85, "L;4": 17}.get(layout):
            image.info["transparency"] = hidden * step
        elif layout == "RGB;16B":
            image.info["transparency"] = tuple(channel >> 8 for channel in hidden)


def _bands(image: Image.Image, most_bands: int, decode: Callable[[], NDArray[Any]]) -> Bands:
    def decode_and_orient() -> NDArray[Any]:
        values = decode()
        bands.orientation = image.getexif().get(Tag.Orientation)  # A PNG's may follow its pixels.
        return values

    nbytes = math.prod(image.size) * 2 * most_bands
    bands = Bands(image.size, nbytes, decode_and_orient, profile=image.info.get("icc_profile"))
    return bands


def _sixteen_bits(image: Any, file: IO[bytes], version: int) -> Callable[[], NDArray[Any]] | None:
    """Pillow keeps only the top byte of colours, and stretches a PGM's 12 bits to 16."""

    def png() -> NDArray[Any]:
        from imagecodecs import png_decode

        file.seek(0)
        return png_decode(file.read())

    def netpbm() -> NDArray[Any]:
        codec, _, offset, _ = image.tile[0]
        file.seek(offset)
        if codec == "ppm":
            return np.frombuffer(file.read(), ">u2", math.prod(shape)).reshape(shape)
        numbers = re.sub(rb"#.*", b"", file.read()).split()[: math.prod(shape)]
        return np.fromiter(map(int, numbers), np.uint16).reshape(shape)

    shape = image.height, image.width, len(image.getbands())
    if image.format == "PNG" and image.tile and image.tile[0].args.endswith(("A;16B", "B;16B")):
        return png
    match image.format, image.tile and image.tile[0][::3]:
        case "PPM", ("ppm", ("RGB", 65535)):
            return netpbm
        case "PPM", ("ppm" | "ppm_plain", (_, white)) if white > 255 and version > 2:
            return netpbm
    return None


def _is_beyond_pillow(tiff: Any, version: int) -> bool:
    tags = tiff.tag_v2
    if tags.get(Tag.PhotometricInterpretation) not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB):
        return False
    is_signed_or_float = tags.get(Tag.SampleFormat, [1])[0] != 1
    is_deep = tags.get(Tag.BitsPerSample, [1])[0] > 8
    return is_signed_or_float or (is_deep and (version > 2 or not tiff.mode.startswith("I;16")))


def _tiff_bands(file: IO[bytes], version: int, notes: list[str]) -> Bands:
    from tifffile import TiffFile

    file.seek(0)
    pages = TiffFile(file, name="the TIFF").pages
    if not pages:
        raise OSError("the TIFF is cut short, or has no page")
    page = pages.first
    colours, bands = 3 if page.photometric == RGB else 1, page.samplesperpixel
    dtype, space = page.dtype, getattr(page.photometric, "name", page.photometric)
    kind = f"a TIFF ({space}; {bands} × {page.bitspersample} bits of {dtype})"
    is_visible = page.photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB) and bands >= colours
    if not is_visible or dtype is None or dtype.kind not in "uif":
        raise UnsupportedImageError(f"{kind} is neither grey nor RGB: convert it to one of those")
    if version == 1:
        raise _needs_a_range(f"{kind} has no known range or colours")
    extra = page.extrasamples[0] if page.extrasamples and bands > colours else None
    has_alpha = extra in (ALPHA, PREMULTIPLIED_ALPHA)
    notes += _omissions(len(pages) > 1 or page.imagedepth > 1, bands - colours, has_alpha)

    def decode() -> NDArray[Any]:
        values = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (plane, height, width, band)
        values = np.moveaxis(values, 0, -1).reshape(page.imagelength, page.imagewidth, bands)
        return values[..., : colours + has_alpha]

    no_data = None
    if version > 2 and dtype != np.uint8:
        with suppress(TypeError, ValueError):
            no_data = float(page.tags.valueof(NO_DATA))
    return Bands(
        (page.imagewidth, page.imagelength),
        max(page.nbytes, math.prod(page.chunks) * dtype.itemsize),
        decode,
        is_deep=dtype != np.uint8,
        white_is_zero=page.photometric == WHITE_IS_ZERO,
        premultiplied=extra == PREMULTIPLIED_ALPHA,
        profile=page.iccprofile,
        orientation=page.tags.valueof(Tag.Orientation),
        no_data=no_data,
    )


def _omissions(has_more_frames: bool, extra_bands: int, has_alpha: bool) -> list[str]:
    notes = {
        "Only the first frame or page was used": has_more_frames,
        "An extra band was taken as alpha, and laid on white": has_alpha,
        "Bands beyond grey or RGB were left out": extra_bands > has_alpha,
    }
    return [note for note, applies in notes.items() if applies]


def _needs_a_range(problem: str) -> UnsupportedImageError:
    return UnsupportedImageError(
        f"{problem} in a model of format 1: save it as grey or RGB with 8 or 16 bits, "
        "or make a new model"
    )
