import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from budwood.data import Preprocessing, Sample, decode, native_size, open_unlabelled
from budwood.errors import DataError

RED, BLUE, WHITE = (200, 30, 30), (30, 30, 200), (255, 255, 255)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def read(content, size=16):
    [image] = decode(open_unlabelled(content), Preprocessing(size))
    return image


def halves(size=(64, 32)):
    """Red on the left, blue on the right."""
    image = Image.new("RGB", size, BLUE)
    image.paste(RED, (0, 0, size[0] // 2, size[1]))
    return image


def assert_colour(pixel, colour):
    assert np.abs(pixel.astype(int) - colour).max() <= 12


def png_claiming(width, height):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"") + chunk(b"IEND", b"")


FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "HEIF", "AVIF"]


@pytest.mark.parametrize("kind", FORMATS)
def test_formats_are_read_by_content(kind, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(saved(halves(), kind))
    pixels = read(tmp_path / "photo.jpg").pixels
    assert (pixels.shape, pixels.dtype) == ((16, 16, 3), np.uint8)
    assert_colour(pixels[8, 1], RED)
    assert_colour(pixels[8, -2], BLUE)


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (8, 8), 90), "PNG", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "PNG", WHITE),
        (Image.new("RGB", (8, 8), RED).quantize(), "PNG", RED),
        (Image.new("RGB", (8, 8), RED).convert("CMYK"), "JPEG", RED),
        (Image.new("RGB", (8, 8), RED).convert("CMYK"), "TIFF", RED),
    ],
)
def test_other_modes_look_like_the_original(image, kind, colour):
    assert_colour(read(saved(image, kind)).pixels[4, 4], colour)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("holder", [bytes, lambda data: Image.open(io.BytesIO(data))])
def test_exif_orientation_is_applied_once(kind, holder):
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn a quarter clockwise to view.
    pixels = read(holder(saved(halves(), kind, exif=exif.tobytes()))).pixels
    assert_colour(pixels[1, 8], RED)
    assert_colour(pixels[-2, 8], BLUE)


def test_a_malformed_exif_tag_does_not_lose_the_photo():
    orientation = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    assert_colour(read(saved(halves(), "JPEG", exif=exif)).pixels[1, 8], RED)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_hidden_colours_have_no_effect(mode):
    def hiding(colour):
        image = Image.new("RGBA", (32, 32), (*colour, 0))
        image.paste((0, 0, 0, 255), (0, 0, 16, 32))
        return read(saved(image.quantize() if mode == "P" else image.convert(mode), "PNG"))

    assert hiding(RED).digest == hiding(BLUE).digest
    assert hiding(RED).pixels[8, [0, -1]].tolist() == [[0, 0, 0], [255, 255, 255]]


@pytest.mark.parametrize(
    ("kind", "order"), [("PNG", "<"), ("PPM", "<"), ("TIFF", "<"), ("TIFF", ">")]
)
def test_sixteen_bits_are_scaled(kind, order):
    grey = np.array([[0, 200], [0x8000, 0xFFFF]], f"{order}u2")
    pixels = read(saved(Image.fromarray(grey), kind), size=2).pixels
    assert pixels[..., 0].tolist() == [[0, 0], [128, 255]]


def tiff_row(bits, photometric, strip):
    """Two grey pixels, in layouts that Pillow does not write."""
    tags = {256: 2, 257: 1, 258: bits, 262: photometric, 273: 8, 279: len(strip)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0\x0c\0\0\0" + strip.ljust(4) + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    "content", [tiff_row(12, 1, b"\x40\x0f\xff"), tiff_row(16, 0, b"\xff\xbf\0\0")], ids=[12, 16]
)
def test_twelve_bits_and_white_as_zero_look_like_the_original(content):
    assert read(content, 2).pixels[0, :, 0].tolist() == [64, 255]


@pytest.mark.parametrize(
    ("bits", "colour_type", "row", "hidden"),
    [
        (2, 0, b"\x60", b"\0\1"),
        (4, 0, b"\x3a", b"\0\3"),
        (16, 2, b"\x12\xaa" * 3 + b"\xaa\0" * 3, b"\x12\xaa" * 3),
    ],
)
def test_a_transparent_colour_is_hidden_at_any_depth(bits, colour_type, row, hidden):
    chunks = [
        b"IHDR" + struct.pack(">IIBBxxx", 2, 1, bits, colour_type),
        b"tRNS" + hidden,
        b"IDAT" + zlib.compress(b"\0" + row),
        b"IEND",
    ]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    content = b"\x89PNG\r\n\x1a\n" + b"".join(framed)
    assert read(content, 2).pixels[0, :, 0].tolist() == [255, 170]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_an_unreadable_exif_block_does_not_lose_the_photo(kind):
    content = saved(halves(), kind, dpi=(72, 72), exif=b"Exif\0\0garbage!")
    assert read(content).digest == read(saved(halves(), kind)).digest


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_phones_200_megapixel_photo_is_read():
    """Every block of a flat JPEG is coded alike, so a small one's scan can be repeated."""
    small = saved(Image.new("RGB", (16, 16), (128, 128, 128)), "JPEG")
    size, scan = small.index(b"\xff\xc0") + 5, small.index(b"\xff\xda") + 14
    header = small[:size] + struct.pack(">HH", 12_240, 16_320) + small[size + 4 : scan]
    image = read(header + small[scan:-2] * (12_240 * 16_320 // 16**2) + small[-2:])
    assert (image.error, np.unique(image.pixels).tolist()) == (None, [128])


def test_sixteen_bit_transparency_is_white():
    grey = Image.fromarray(np.array([[65535, 400], [0, 0]], np.uint16))
    assert read(saved(grey, "PNG", transparency=65535), 2).pixels[0, :, 0].tolist() == [255, 100]


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_the_first_frame_is_used(kind):
    first, second = (Image.new("RGB", (16, 16), colour) for colour in (RED, BLUE))
    image = read(saved(first, kind, save_all=True, append_images=[second]))
    assert image.notes == ("Only the first frame or page was used",)
    assert_colour(image.pixels[8, 8], RED)


def test_one_pixel_is_an_image():
    assert (read(saved(Image.new("RGB", (1, 1), RED), "JPEG")).pixels[..., 0] > 190).all()


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_the_ends_of_a_long_image_are_kept(kind):
    wide = Image.new("RGB", (4000, 2), WHITE)
    wide.paste(RED, (0, 0, 600, 2))
    wide.paste(BLUE, (3400, 0, 4000, 2))
    tall = wide.transpose(Image.Transpose.TRANSPOSE)
    for line in read(saved(wide, kind)).pixels[0], read(saved(tall, kind)).pixels[:, 0]:
        assert_colour(line[0], RED)
        assert_colour(line[-1], BLUE)


@pytest.mark.parametrize("kind", FORMATS)
def test_truncated_files_are_errors(kind, png):
    whole = saved(Image.open(io.BytesIO(png(size=(64, 64)))), kind)
    image = read(whole[: len(whole) * 2 // 3])
    assert image.error
    assert image.pixels is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (bytes(128) + b"DICM" + bytes(99), "does not read DICOM files: convert"),
        (b"\0\0\0\x18ftypmp42" + bytes(99), "does not read video files here: give it"),
        (b"<html>Not found</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (png_claiming(13_000, 13_000), "limit is 150,000,000"),
        (png_claiming(100_000, 100_000), "more than 250,000,000 pixels"),
        (png_claiming(1, 100_000_000), "on one side"),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_files_name_their_cause(content, cause, tmp_path):
    (tmp_path / "bad.png").write_bytes(content)
    assert cause in read(tmp_path / "bad.png").error
    assert cause in read(content).error


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_needs_no_end_marker_but_all_of_its_picture(png, options):
    whole = saved(Image.open(io.BytesIO(png(size=(32, 32)))), "JPEG", **options)
    for end in b"", b"\0\0Panorama\xff\x19" + bytes(range(255)):
        assert read(whole[:-2] + end).digest == read(whole).digest != b""
    last_scan = whole.rindex(b"\xff\xda")
    cuts = open_unlabelled([whole[:end] for end in range(last_scan + 1, len(whole) - 4)])
    assert all(image.error for image in decode(cuts, Preprocessing(8)))


def test_an_editors_long_history_does_not_lose_a_png():
    history = PngImagePlugin.PngInfo()
    history.add_text("XML:com.adobe.xmp", "edit " * 500_000, zip=True)
    assert read(saved(halves(), "PNG", pnginfo=history)).digest == read(halves()).digest


def test_a_camera_frame_equals_its_file_and_a_large_photo_is_reduced(png, monkeypatch):
    content = saved(Image.open(io.BytesIO(png(size=(640, 480)))), "JPEG")
    frame = np.asarray(Image.open(io.BytesIO(content)))
    assert read(content).digest == read(frame).digest
    [released] = decode(open_unlabelled(content), Preprocessing(16, version=1))
    monkeypatch.setattr("budwood.data.images.pixels.LARGEST_FRAME", 640 * 480 - 1)
    assert read(content).digest == released.digest != read(frame).digest


def test_a_large_heic_is_not_read_from_its_thumbnail(png, monkeypatch):
    monkeypatch.setattr("budwood.data.images.pixels.LARGEST_FRAME", 1)
    content = saved(Image.open(io.BytesIO(png(size=(128, 96)))), "HEIF", thumbnails=[32])
    frame = np.asarray(Image.open(io.BytesIO(content)))
    file, whole = decode(open_unlabelled([content, frame]), Preprocessing(16, version=3))
    assert file.digest == whole.digest


def linear_profile():
    """sRGB's, with a gamma of 1 in place of its curve."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    at = srgb.index(b"para") + 8
    return srgb, srgb[:at] + struct.pack(">HHI", 0, 0, 1 << 16) + srgb[at + 8 :]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_colour_profile_is_applied(kind):
    srgb, linear = linear_profile()
    grey = Image.new("RGB", (16, 16), (55, 55, 55))
    assert_colour(read(saved(grey, kind, icc_profile=linear)).pixels[8, 8], (128, 128, 128))
    [released] = decode(
        open_unlabelled(saved(grey, kind, icc_profile=linear)), Preprocessing(16, 1)
    )
    assert_colour(released.pixels[8, 8], (55, 55, 55))
    plain = read(saved(halves(), kind))
    assert read(saved(halves(), kind, icc_profile=srgb)).digest == plain.digest
    damaged = read(saved(halves(), kind, icc_profile=linear[:100]))
    assert damaged.digest == plain.digest
    assert "colour profile was ignored" in damaged.notes[0]


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    assert read(tmp_path).error == "not a regular file"


def test_a_callers_image_is_left_as_it_was():
    image = Image.open(io.BytesIO(saved(halves((256, 128)), "JPEG")))
    assert (
        len({copy.digest for copy in decode(open_unlabelled([image] * 40), Preprocessing(8))}) == 1
    )
    assert image.size == (256, 128)


def test_decoding_keeps_order_and_stays_close_ahead(png):
    drawn = []

    def samples():
        for number in range(1000):
            drawn.append(number)
            yield Sample.of(str(number), None, png() if number % 7 else b"bad")

    images = decode(samples(), Preprocessing(4))
    assert next(images).name == "0"
    assert len(drawn) < 200
    assert [(i.name, i.error is None) for i in images] == [
        (str(number), number % 7 != 0) for number in range(1, 1000)
    ]


def test_images_before_a_damaged_file_arrive_first(png):
    def samples():
        yield from [Sample.of("good", None, png())] * 20
        raise DataError("damaged")

    arrived = []
    with pytest.raises(DataError, match="damaged"):
        arrived.extend(decode(samples(), Preprocessing(4)))
    assert len(arrived) == 20


def test_native_size_is_the_first_readable_images(png):
    assert native_size(open_unlabelled([b"bad", png(size=(9, 28)), png(size=(64, 64))])) == 28
    with pytest.raises(DataError, match=r"no usable images.*image 1"):
        native_size(open_unlabelled([b"bad"]))


def test_reading_data_imports_no_torch():
    check = "import sys, budwood.data; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
