"""Images of more than 8 bits, or with more bands than colour has."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from budwood.data import Preprocessing, decode, open_unlabelled
from budwood.errors import DataError

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
GREY = COLOUR[..., 0]
NEW, FORMAT_1 = Preprocessing(8), Preprocessing(8, version=1)


def tiff(values, **options):
    file = io.BytesIO()
    photometric = "rgb" if values.ndim == 3 else "minisblack"
    tifffile.imwrite(file, values, **{"photometric": photometric, **options})
    return file.getvalue()


def netpbm(values, white=65535):
    magic = b"P6" if values.ndim == 3 else b"P5"
    return magic + b" 16 12 %d\n" % white + values.astype(">u2").tobytes()


def read(content, preprocessing=NEW):
    [image] = decode(open_unlabelled([content]), preprocessing)
    return image


def fitted(*contents):
    return NEW.fitted(open_unlabelled(list(contents)))


HOLDERS = {
    "png": imagecodecs.png_encode,
    "netpbm": netpbm,
    "netpbm with its own white": lambda values: netpbm(values, max(values.max(), 256)),
    "tiff": tiff,
    "lzw": lambda values: tiff(values, compression="lzw", predictor=True, byteorder=">"),
    "signed": lambda values: tiff(values.astype(np.int32)),
    "unsigned": lambda values: tiff(values.astype(np.uint32)),
    "float": lambda values: tiff(values.astype(np.float32), compression="zlib", byteorder=">"),
    "array": lambda values: values,
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("twin", [GREY, COLOUR], ids=["grey", "colour"])
def test_any_depth_is_read_as_its_eight_bit_twin(holder, twin):
    for bits in 8, 10, 12, 14, 16:
        content = HOLDERS[holder](np.rint(twin / 255 * (2**bits - 1)).astype(np.uint16))
        assert fitted(content).value_range == (0, 2**bits - 1)
        image = read(content, fitted(content))
        assert (image.digest, image.notes) == (read(twin).digest, ())
        assert read(content).digest == image.digest
        assert "has no range" in read(content).notes[0]


def test_other_layouts_are_read_as_their_twins():
    deep, turned = COLOUR.astype(np.uint16) * 4, [(274, "H", 1, 6, True)]
    twins = [
        tiff(COLOUR / 255),
        tiff(np.moveaxis(deep, 2, 0), planarconfig="separate"),
        tiff(np.rot90(deep), extratags=turned),
        tiff(np.dstack([deep, np.full((12, 16), 65535, np.uint16)]), extrasamples=[2]),
        imagecodecs.png_encode(np.dstack([deep, np.full((12, 16), 65535, np.uint16)])),
    ]
    assert {read(twin).digest for twin in twins} == {read(COLOUR).digest}
    twins = [
        tiff(np.rot90(deep[..., 0]), extratags=turned),
        tiff(1023 - deep[..., 0], photometric="miniswhite"),
        Image.fromarray(deep[..., 0]),
        Image.fromarray(np.float32(GREY / 255)),
    ]
    assert {read(twin).digest for twin in twins} == {read(GREY).digest}


def test_the_range_holds_the_whole_lesson_and_then_stays():
    dim, bright = (tiff(np.full((4, 4), value, np.uint16)) for value in (1000, 4000))
    preprocessing = fitted(dim, b"bad", GREY, bright)
    assert preprocessing.value_range == (0, 4095)
    assert read(dim, preprocessing).pixels.max() == 1000 >> 4
    assert preprocessing.fitted(open_unlabelled(dim)) == preprocessing
    assert fitted(GREY, tiff(GREY)).value_range is None
    assert fitted(tiff(np.array([[-1000, 3000]], np.int16))).value_range == (-1024, 4095)


def test_a_lesson_that_would_be_clipped_is_refused_until_the_range_is_changed():
    dim = np.full((20, 20), 1000, np.uint16)
    ranged, hot_pixel = fitted(dim), dim.copy()
    hot_pixel[0, 0] = 65535
    assert ranged.fitted(open_unlabelled([hot_pixel, dim + 30])) == ranged
    bright = open_unlabelled([dim, dim * 4])
    with pytest.raises(DataError, match=r"0 to 1,023.*1 image: 'image 2'.*--range 0,4095"):
        ranged.fitted(bright)
    assert ranged.with_range((0, 4095)).fitted(bright).value_range == (0, 4095)


def test_an_image_that_does_not_suit_the_range_is_noted():
    ranged = Preprocessing(2, value_range=(-100, 300))
    image = read(tiff(np.array([[-200, 100], [400, np.nan]], np.float32)), ranged)
    assert image.pixels[..., 0].tolist() == [[0, 128], [255, 0]]
    assert image.notes == ("Values outside the model's range, -100 to 300, were clipped",)
    [note] = read(tiff(GREY.astype(np.uint16) * 4), FORMAT_1).notes
    assert "under a sixteenth of the model's range, 0 to 65,535" in note
    thermal = tiff(GREY.astype(np.uint16) * 4 + 29_000)
    assert "under a sixteenth" in read(thermal, fitted(thermal)).notes[0]


def test_a_plain_pgm_is_read_as_written_and_an_older_model_keeps_its_stretched_values():
    values, ranged = GREY.astype(np.uint16) * 16, Preprocessing(8, 3, (0, 4095))
    plain = b"P2 16 12 4095\n" + " ".join(map(str, values.ravel())).encode()
    assert read(plain, ranged).digest == read(values, ranged).digest
    older = Preprocessing(8, 2, (0, 65535))
    assert read(netpbm(values, 4095), older).digest == read(GREY).digest


@pytest.mark.parametrize(
    ("dtype", "empty"), [(np.float32, "-3.40282e+38"), (np.int16, "-9999"), (np.uint16, "65535")]
)
def test_pixels_without_data_are_black_and_set_no_range(dtype, empty):
    twin, values = GREY.copy(), GREY.astype(dtype) * 4
    twin[:3], values[:3] = 0, np.finfo(dtype).min if dtype == np.float32 else int(empty)
    content = tiff(values, extratags=[(42113, "s", 0, empty, True)])
    ranged = fitted(content).fitted(open_unlabelled(content))
    image = read(content, ranged)
    assert (ranged.value_range, image.digest, image.notes) == ((0, 1023), read(twin).digest, ())


@pytest.mark.parametrize("compression", ["webp", "zstd", "lzma"])
def test_a_tiff_in_any_compression_is_read_and_a_cut_one_is_not(compression):
    lossless = {"lossless": True} if compression == "webp" else {}
    content = tiff(COLOUR, compression=compression, compressionargs=lossless)
    assert read(content).digest == read(COLOUR).digest
    assert read(content[:-100]).error


def test_format_1_keeps_the_top_byte_and_refuses_the_rest():
    every_value = np.arange(65536, dtype=np.uint16).reshape(256, 256)
    pixels = read(tiff(every_value), Preprocessing(256, version=1)).pixels
    assert np.array_equal(pixels[..., 0], every_value >> 8)
    assert FORMAT_1.fitted(open_unlabelled(tiff(every_value))) == FORMAT_1
    for values in np.float32(GREY), np.int16(GREY), COLOUR / 255:
        assert "no known range" in read(tiff(values), FORMAT_1).error


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_band_that_is_left_out_or_taken_as_alpha_is_noted(dtype):
    bands = np.dstack([COLOUR, GREY * 0]).astype(dtype)
    ranged = Preprocessing(8, value_range=(0, 255))
    left_out = ("Bands beyond grey or RGB were left out",)
    colour = read(tiff(bands, extrasamples=[0]), ranged)
    assert (colour.digest, colour.notes) == (read(COLOUR).digest, left_out)
    grey = read(tiff(bands, photometric="minisblack", planarconfig="contig"), ranged)
    assert (grey.digest, grey.notes) == (read(GREY).digest, left_out)
    hidden = read(tiff(bands, extrasamples=[2]), ranged)
    assert (hidden.pixels.min(), len(hidden.notes)) == (255, 1)
    assert "taken as alpha" in hidden.notes[0]


def test_a_later_page_of_another_kind_does_not_lose_the_first():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as pages:
        pages.write(COLOUR, photometric="rgb")
        pages.write(COLOUR / 255, photometric="rgb")
    image = read(file.getvalue())
    assert (image.digest, len(image.notes)) == (read(COLOUR).digest, 1)


def test_a_tiff_that_cannot_be_shown_gives_the_true_cause(monkeypatch):
    assert "neither grey nor RGB" in read(tiff(np.complex64(GREY))).error
    for whole in tiff(COLOUR / 255), imagecodecs.png_encode(COLOUR.astype(np.uint16)):
        assert "cannot be read" in read(whole[: len(whole) * 2 // 3]).error
    monkeypatch.setattr("budwood.data.limits.IMAGE_BYTES.most", 1000)
    assert "bytes when decoded; the limit is 1,000" in read(tiff(COLOUR / 255)).error
