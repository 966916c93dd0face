"""Input past a limit gets a clear refusal, in a process that has little memory and time."""

import io
import json
import os
import shutil
import struct
import sys
import zipfile
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from children import Child, capped
from forgery import fields_of, path_of, put, seal, tensors_of
from pictures import digits
from PIL import Image

from budwood.model.methods import dssae

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")

CASES = {}


def case(message):
    """Registers a function that makes a bad input in `here`, and returns a command on it."""

    def register(make):
        CASES[make.__name__] = make, message
        return make

    return register


def encoded(kind):
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), kind)
    return bytearray(file.getvalue())


def learning_png(here, width, height):
    content = encoded("PNG")
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (here / "data" / "cat").mkdir(parents=True)
    (here / "data" / "cat" / "a.png").write_bytes(content)
    return ["learn", here / "experts", here / "data"]


def learning_zip(here, names, size=None):
    with zipfile.ZipFile(here / "data.zip", "w") as archive:
        for name in names:
            archive.writestr(name, b"x")
            archive.getinfo(name).file_size = size or 1
    return ["learn", here / "experts", here / "data.zip"]


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def forged(here, model, change):
    fields = fields_of(here / model)
    change(fields)
    seal(here / model, fields)
    return ["predict", here / model, here / "image.png"]


def forged_file(here, role, content):
    entry = put(here / "experts", content)
    return forged(
        here, "experts", lambda f: f["contents"]["experts"][0]["inference"].update({role: entry})
    )


def claiming(dtype, shape, length):
    tensor = {"dtype": dtype, "shape": shape, "data_offsets": [0, length]}
    header = json.dumps({"weights": tensor}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(min(length, 8))


def head_file(here):
    entry = fields_of(here / "experts")["contents"]["experts"][0]["inference"]["heads"]
    (path := path_of(here / "experts", entry)).unlink()
    return path, ["predict", here / "experts", here / "image.png"]


@case("156,250,000 pixels; the limit is 150,000,000")
def pixels(here):
    return learning_png(here, 12_500, 12_500)


@case("more than 250,000,000 pixels")
def photo_pixels(here):
    content = encoded("JPEG")
    at = content.index(b"\xff\xc0") + 5
    content[at : at + 4] = struct.pack(">HH", 60_000, 60_000)
    (here / "a.jpg").write_bytes(content)
    return ["predict", here / "experts", here / "a.jpg"]


@case("pixels on one side")
def side(here):
    return learning_png(here, 1, 100_000_000)


@case("bytes when unpacked; the limit is 100,0")
def zip_bytes(here):
    return learning_zip(here, ["cat/a.png"], 2**40)


@case("the entry has 536,870,912 bytes")
def zip_entry_bytes(here):
    command = learning_zip(here, ["cat/a.png"], 2**29)
    with zipfile.ZipFile(here / "data.zip", "a") as archive:
        archive.writestr("ballast", bytes(2**22))
    return command


@case("another method than Deflate")
def zip_method_with_no_bound(here):
    with zipfile.ZipFile(here / "data.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("cat/a.png", encoded("PNG"))
    return ["learn", here / "experts", here / "data.zip"]


@case("levels of folders; the limit is 32")
def zip_nesting(here):
    return learning_zip(here, ["a/" * 30_000 + "a.png"])


@case("levels of folders; the limit is 32")
def folder_nesting(here):
    (here / "data" / ("a/" * 100)).mkdir(parents=True)
    return ["stream", here / "experts", here / "data"]


@case("50,001 classes; the limit is 50,000")
def classes(here):
    return learning_zip(here, (f"{number}/a.png" for number in range(50_001)))


@case("the limit is 500,000,000")
def manifest_bytes(here):
    sparse(here / "data.csv", 2**33)
    return ["evaluate", here / "experts", here / "data.csv"]


@case("100,000 characters; the limit is 1,000")
def label_length(here):
    (here / "data.csv").write_text("path,label\nimage.png," + "a" * 100_000)
    return ["learn", here / "experts", here / "data.csv"]


@case("bytes a row when unpacked; the limit is 500,000,000")
def parquet_row_bytes(here):
    def varint(number):  # as Thrift stores a size, here always in five bytes
        return bytes((2 * number >> 7 * place) & 127 | 128 * (place < 4) for place in range(5))

    table = pa.table({"image": [bytes(2**27)], "label": ["cat"]})
    pq.write_table(table, path := here / "data.parquet", compression="zstd", use_dictionary=False)
    size = pq.read_metadata(path).row_group(0).total_byte_size
    path.write_bytes(path.read_bytes().replace(varint(size), varint(2**33)))
    return ["learn", here / "experts", path]


@case("image_size")
def model_image_size(here):
    return forged(here, "experts", lambda fields: fields.update(image_size=10**6))


@case("no file of at most")
def model_manifest_bytes(here):
    sparse(here / "experts" / "manifest.json", 2**33)
    return ["info", here / "experts"]


@case("no file of at most")
def old_revision_that_is_a_pipe(here):
    (path := here / "experts" / "revisions" / "1.json").unlink()
    os.mkfifo(path)
    return ["undo", here / "experts"]


@case("sha256: String should match")
def file_outside_the_model(here):
    entry = {"sha256": "../../image.png", "size": 1}
    return forged(here, "experts", lambda fields: fields["contents"]["shared"].update(base=entry))


@case("not of its stated size")
def file_that_links_to_a_device(here):
    path, command = head_file(here)
    path.symlink_to("/dev/zero")
    return command


@case("not of its stated size")
def file_that_is_vast(here):
    path, command = head_file(here)
    sparse(path, 2**33)
    return command


@case("is no tensor file")
def tensor_with_a_huge_shape(here):
    return forged_file(here, "heads", claiming("F32", [2**20, 2**20], 2**42))


@case("is no tensor file")
def empty_tensor_with_a_huge_shape(here):
    return forged_file(here, "heads", claiming("F32", [0, 2**63], 0))


@case("is no tensor file")
def tensor_of_a_type_that_torch_lacks(here):
    return forged_file(here, "heads", claiming("F6_E2M3", [4], 3))


@case("does not fit this backbone")
def adapter_with_a_huge_rank(here):
    entry = fields_of(here / "experts")["contents"]["experts"][0]["inference"]["adapter"]
    rank = torch.tensor([2**30], dtype=torch.int32)
    return forged_file(here, "adapter", tensors_of(here / "experts", entry) | {"rank": rank})


@case("wrong type or shape")
def dssae_larger_than_its_files(here):
    return forged(here, "dssae", lambda fields: fields.update(image_size=1024))


@case("buffer_size")
def dssae_with_a_huge_buffer(here):
    return forged(here, "dssae", lambda f: f["contents"]["state"].update(buffer_size=9**9))


@case("is damaged, or no task file")
def task_file_with_a_huge_shape(here):
    (here / "task").write_bytes(claiming("F32", [2**20, 2**20], 2**42))
    return ["add", here / "experts", here / "task"]


@pytest.fixture(scope="module")
def endings(new_model, tmp_path_factory):
    experts, ensemble = new_model(), new_model(image_size=8, method="dssae")
    experts.learn(*digits("01", 3), adapter="sign-rkr", epochs=1)
    experts.rename("0", "zero")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dssae, "BUFFER", 20)
        ensemble.stream(*digits("01", 5))

    root, commands = tmp_path_factory.mktemp("limits"), []
    for name, (make, _) in CASES.items():
        model = "dssae" if name.startswith("dssae") else "experts"
        shutil.copytree((ensemble if model == "dssae" else experts).path, root / name / model)
        (root / name / "image.png").write_bytes(encoded("PNG"))
        commands.append(make(root / name))
    yield dict(zip(CASES, Child(*commands, prepare=capped).wait(), strict=False))
    shutil.rmtree(root)  # A backup tool would take the sparse files at their word.


@pytest.mark.parametrize("name", CASES)
def test_refused_within_the_cap(endings, name):
    code, message = endings[name]
    assert code == 1, message
    assert CASES[name][1] in message
