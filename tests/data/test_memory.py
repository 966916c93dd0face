import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image

from budwood.data import Columns, Preprocessing, decode, open_labelled, open_unlabelled
from budwood.errors import DataError

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)


def learn(data, labels=None):
    return open_labelled(data, labels, purpose="learn")


def results(source):
    return [image.error or image.label for image in decode(source, Preprocessing(8))]


def test_every_holder_gives_the_same_pixels(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(PIXELS).save(path)
    tensor = torch.from_numpy(PIXELS).permute(2, 0, 1)
    holders = [path, str(path), path.read_bytes(), Image.open(io.BytesIO(path.read_bytes()))]
    holders += [
        PIXELS,
        PIXELS / 255,
        tensor,
        (tensor / 255).requires_grad_(),
        (tensor / 255).half(),
    ]
    sources = [learn(holders, ["x"] * len(holders)), open_unlabelled(holders)]
    for source in sources + [open_unlabelled(holder) for holder in holders]:
        assert all(
            np.array_equal(image.pixels, PIXELS) for image in decode(source, Preprocessing(8))
        )


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        ((8, 8), 1),
        ((1, 8, 8), 1),
        ((8, 8, 4), 1),
        ((5, 8, 8), 5),
        ((3, 1, 8, 8), 3),
        ((2, 8, 8, 3), 2),
    ],
)
def test_an_array_is_one_image_or_a_batch(shape, count):
    assert results(open_unlabelled(torch.zeros(shape, dtype=torch.bfloat16))) == [None] * count


def test_with_labels_the_first_axis_counts_images():
    assert results(learn(np.zeros((3, 8, 8), np.uint8), torch.tensor([7, 0, 7]))) == ["7", "0", "7"]
    assert results(learn(iter([PIXELS]), np.array([" cafe\u0301"]))) == ["café"]


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (PIXELS.astype(np.float32), "must lie in [0, 1]"),
        (PIXELS / 127.5 - 1, "must lie in [0, 1]"),
        (np.full((8, 8), np.nan), "must lie in [0, 1]"),
        (PIXELS.astype(np.int64), "no known range"),
        (np.zeros((3, 8, 3), np.uint8), "HWC or CHW"),
        (np.zeros((8, 8, 2), np.uint8), "not an image"),
        (np.zeros((0, 8), np.uint8), "not an image"),
        (None, "not a path, bytes, PIL image or array"),
    ],
)
def test_unclear_arrays_are_errors(image, cause):
    good, bad = decode(learn([PIXELS, image], ["a", "b"]), Preprocessing(8))
    assert (good.error, bad.name) == (None, "image 2")
    assert cause in bad.error


@pytest.mark.parametrize("label", [None, "", 1.0, True, [1]])
def test_unclear_labels_are_errors(label):
    assert results(learn([PIXELS], [label]))[0].startswith("the label is")


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        ([PIXELS] * 2, ["a"], "2 images came with 1 label"),
        ([PIXELS] * 3, "cat", "sequence of labels"),
        ("photos", ["cat"], "sequence of images"),
        ([PIXELS], None, "no labels"),
        (np.stack([PIXELS] * 2), None, "no labels"),
        ([], [], "no images"),
        (7, None, "Expected a sequence"),
        ({"cat": [PIXELS]}, None, "Expected a sequence"),
    ],
)
def test_mismatched_arguments_are_refused(data, labels, message):
    with pytest.raises(DataError, match=message):
        learn(data, labels)


class Pets(torch.utils.data.Dataset):
    classes = ("cat", "dog")

    def __len__(self):
        return 3

    def __getitem__(self, index):
        if index == 1:
            raise OSError("lost file")
        return PIXELS, 1 - index // 2


def test_data_sets_name_their_classes_and_may_fail():
    assert results(learn(Pets())) == ["dog", "lost file", "cat"]
    assert results(open_unlabelled(Pets())) == [None, "lost file", None]


def test_a_subset_keeps_its_data_sets_class_names():
    assert results(learn(torch.utils.data.Subset(Pets(), [2, 0]))) == ["cat", "dog"]


def test_pairs_and_records():
    tensors = torch.utils.data.TensorDataset(torch.zeros(2, 3, 8, 8), torch.tensor([4, 2]))
    assert results(learn(tensors)) == ["4", "2"]
    assert results(learn(zip([PIXELS], ["cat"], strict=True))) == ["cat"]
    assert results(learn([{"label": "cat", "image": PIXELS}])) == ["cat"]


@pytest.mark.parametrize("pixels", [PIXELS, np.dstack([PIXELS, PIXELS[..., 0]])])
def test_arrays_may_be_bgr_and_other_holders_stay_rgb(pixels):
    [expected] = decode(open_unlabelled(pixels), Preprocessing(8))
    frame = np.dstack([pixels[..., 2::-1], pixels[..., 3:]])
    holders = open_unlabelled([frame, frame.transpose(2, 0, 1), Image.fromarray(pixels)])
    assert {i.digest for i in decode(holders, Preprocessing(8, bgr=True))} == {expected.digest}


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table, pa.record_batch])
def test_a_table_is_a_manifest(table, folder, monkeypatch):
    root = folder("a.png", "b.png", "more/7.png")
    monkeypatch.chdir(root)
    paths, splits = ["a.png", str(root / "b.png"), "b.png"], ["train", "train", "test"]
    rows = table({"File": paths, "label": ["007", None, "dog"], "split": splits})
    assert results(learn(rows)) == ["007", "the label is null"]
    assert results(open_labelled(rows, purpose="evaluate")) == ["dog"]
    assert [sample.name for sample in open_unlabelled(rows)] == paths
    ids, columns = table({"id": [7], "kind": [3]}), Columns(label="kind", images="more")
    assert results(open_labelled(ids, purpose="learn", columns=columns)) == ["3"]
    with pytest.raises(DataError, match="the table has no label column: found 'id', 'kind'"):
        learn(ids)


def test_a_data_frame_may_hold_images_or_be_indexed_by_path(folder):
    frame = pd.DataFrame({"image": [PIXELS, Image.fromarray(PIXELS)], "label": ["a", "b"]})
    assert results(learn(frame.astype({"label": "category"}).iloc[::-1])) == ["b", "a"]
    frame = pd.DataFrame({"path": [folder("a.png") / "a.png"], "label": ["a"]})
    assert results(learn(frame.set_index("path"))) == ["a"]
