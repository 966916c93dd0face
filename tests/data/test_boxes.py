"""Every format of boxes gives the same pictures, the same boxes and the same crops."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

from budwood.data import Preprocessing, Sample, decode, decode_one, open_labelled, read_frame
from budwood.errors import DataError

HOW = Preprocessing(8)
BOXES = {"a": [(10, 5, 30, 25, "cat"), (0, 0, 8, 40, "no")], "b": [(40, 10, 80, 30, "no")], "c": []}
NAMES = ["cat", "no"]


def sized(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def coco(boxes, size=(80, 40)):
    notes = [(at, box) for at, own in enumerate(boxes.values()) for box in own]
    images = [{"file_name": f"{n}.png", "width": size[0], "height": size[1]} for n in boxes]
    fields = {
        "images": [{"id": at, **image} for at, image in enumerate(images)],
        "categories": [{"id": 7 + at, "name": name} for at, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": at, "category_id": 7 + NAMES.index(box[4]), "bbox": sized(box)}
            for at, box in notes
        ],
    }
    return {"annotations/instances.json": json.dumps(fields)}


def voc(boxes):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    subject = "<object><bndbox>" + edges + "</bndbox><name>{}</name></object>"
    return {"ImageSets/Main/cat_train.txt": "a.png 1\nb.png 0"} | {
        f"Annotations/{name}.xml": f"<a>{''.join(subject.format(*box) for box in own)}</a>"
        for name, own in boxes.items()
    }


def yolo(boxes):
    def line(left, top, right, bottom, label):
        shares = (left + right) / 160, (top + bottom) / 80, (right - left) / 80, (bottom - top) / 40
        return " ".join(map(str, [NAMES.index(label), *shares]))

    files = {
        f"labels/{n}.txt": "\r\n".join(line(*b) for b in own) for n, own in boxes.items() if own
    }
    return files | {"data.yaml": "names: [cat, no]"}


def table(boxes):
    rows = [[f"{n}.png", *box] for n, own in boxes.items() for box in own or [[""] * 5]]
    lines = (",".join(map(str, row)) for row in rows)
    return {"boxes.csv": "\n".join(["filename,xmin,ymin,xmax,ymax,class", *lines])}


def objects(own):
    return {"bbox": list(map(sized, own)), "category": [box[4] for box in own]}


def hub(boxes):
    records = ({"file_name": f"{n}.png", "objects": objects(own)} for n, own in boxes.items())
    return {"images/metadata.jsonl": "\n".join(map(json.dumps, records))}


@pytest.fixture
def write(tmp_path, png):
    def write(files, under=""):
        pictures = {f"images/{name}.png": png(name, (80, 40)) for name in BOXES}
        for name, content in (pictures | files).items():
            (path := tmp_path / "data" / under / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "data"

    return write


def frames(data, labels=None, purpose="learn"):
    return [read_frame(each, HOW) for each in open_labelled(data, labels, purpose=purpose).boxed]


def boxes_of(data, labels=None, purpose="learn"):
    return [[box[:5] for box in frame.boxes] for frame in frames(data, labels, purpose)]


@pytest.mark.parametrize("form", [coco, voc, yolo, table, hub])
def test_each_format_gives_the_same_boxes(write, form):
    root = write(form(BOXES))
    assert boxes_of(root) == boxes_of(shutil.make_archive(root, "zip", root)) == [*BOXES.values()]
    crops = list(decode(open_labelled(root, purpose="learn"), HOW))
    assert [crop.label for crop in crops] == ["cat", "no", "no"]
    saved = Image.open(root / "images/a.png").crop(BOXES["a"][0][:4])
    assert crops[0].digest == decode_one(Sample.of("", None, saved), HOW).digest


@pytest.mark.parametrize("form", [coco, yolo, table])
def test_the_file_of_boxes_may_be_named(write, form):
    root = write(files := form(BOXES))
    assert boxes_of(file := root / list(files)[-1]) == [*BOXES.values()]
    assert form is yolo or boxes_of(root, file) == [*BOXES.values()]


@pytest.mark.parametrize("form", [coco, voc, yolo])
def test_splits_with_the_same_names_keep_their_own_boxes(write, form):
    other = {"a": [], "b": [(1, 2, 3, 4, "cat")], "c": []}
    write(form(BOXES), "train")
    root = write(form(other), "valid")
    assert boxes_of(root) == [*BOXES.values()]
    assert boxes_of(root, purpose="evaluate") == [*other.values()]


def test_parquet_takes_the_names_that_the_hub_stores(tmp_path, png):
    numbered = [objects([(*b[:4], NAMES.index(b[4])) for b in own]) for own in BOXES.values()]
    rows = pa.table({"image": [png(name, (80, 40)) for name in BOXES], "objects": numbered})
    features = {"objects": {"feature": {"category": {"names": NAMES}}}}
    stored = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(rows.replace_schema_metadata(stored), tmp_path / "train.parquet")
    assert boxes_of(tmp_path) == boxes_of(tmp_path / "train.parquet") == [*BOXES.values()]


def test_an_empty_box_is_left_out_and_a_long_one_is_cut(write):
    (frame,) = frames(write(coco({"a": [(5, 5, 5, 9, "cat"), (70, -4, 99, 20, "cat")]})))
    assert [box[:4] for box in frame.boxes] == [(70, 0, 80, 20)]
    assert frame.notes == ("An empty box was left out", "A box was cut at its picture's edge")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (coco({"a": [(90, 5, 99, 9, "cat")]}), "the box 90, 5, 99, 9 lies outside its 80×40 px"),
        (coco(BOXES, size=(80, 80)), "drawn on a picture of 80×80 px, and it has 80×40"),
        (voc({"a": [(30, 5, 10, 9, "cat")]}), "cannot be 30, 5, 10, 9"),
        (voc({"a": [("nan", 5, 10, 9, "cat")]}), "four numbers"),
        ({"Annotations/a.xml": "<a><object><bndbox>"}, r"a\.xml is damaged"),
        ({"labels/a.txt": "2 .5 .5 .1 .1", "classes.txt": "cat"}, "class 2, which has no name"),
        ({"labels/a.txt": "0 20 15 10 10"}, "lies outside"),
        ({"x.json": '{"images": [], "annotations": [{"bbox": []}]}'}, "lacks 'categories'"),
    ],
    ids=range(8),
)
def test_a_bad_box_is_named(write, files, cause):
    with pytest.raises(DataError, match=cause):
        frames(write(files))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_upright", [True, False])
def test_boxes_follow_a_picture_that_exif_turns(write, orientation, drawn_upright):
    stored, exif, file = Image.new("RGB", (80, 40)), Image.Exif(), io.BytesIO()
    stored.paste("white", (10, 5, 30, 15))
    exif[0x0112] = orientation
    stored.save(file, "PNG", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(file))
    shown = upright if drawn_upright else stored
    root = write(
        coco({"a": [(*shown.getbbox(), "cat")]}, shown.size) | {"images/a.png": file.getvalue()}
    )
    assert boxes_of(root) == [[(*upright.getbbox(), "cat")]]
    assert np.all(next(decode(open_labelled(root, purpose="learn"), HOW)).pixels == 255)


def test_class_folders_that_come_with_boxes_are_learned_whole(folder):
    root = folder("cat/a.png", "dog/b.png")
    (root / "cat/a.txt").write_text("0 0.5 0.5 0.1 0.1")
    source = open_labelled(root, purpose="learn")
    assert source.boxed is None and [each.label for each in source] == ["cat", "dog"]


def labels_from(root, fields):
    Image.new("RGB", (80, 40)).save(root / "a.png")
    (root / "boxes.json").write_text(json.dumps(fields))
    source = open_labelled(root, purpose="learn")
    (picture,) = source.boxed
    assert [box.label for box in picture.boxes.given] == [sample.label for sample in source]
    return [sample.label for sample in source]


def test_a_picture_that_coco_lists_twice_keeps_all_its_boxes(tmp_path):
    fields = json.loads(*coco(BOXES).values())
    fields["images"] = [image | {"file_name": "a.png"} for image in fields["images"]]
    assert labels_from(tmp_path, fields) == ["cat", "no", "no"]
    fields["images"].append({"id": 0, "file_name": "b.png"})
    with pytest.raises(DataError, match="the same id"):
        labels_from(tmp_path, fields)


def test_a_detectors_faint_guesses_are_no_labels(tmp_path):
    finds = [{"category": n, "conf": c, "bbox": [0, 0, c, 1]} for n, c in [("1", 0.1), ("2", 0.9)]]
    fields = {"images": [{"file": "a.png", "detections": finds}]}
    fields["detection_categories"] = {"1": "person", "2": "animal"}
    assert labels_from(tmp_path, fields) == ["animal"]
