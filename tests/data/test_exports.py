"""What labelling tools and data set hosts write, and folders that only look like it."""

import base64
import io
import json
import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from budwood.data import Columns, Preprocessing, decode, open_labelled, open_unlabelled
from budwood.errors import DataError

PETS = ["cat", "dog"]


def workbook(**sheets):
    """The least of an .xlsx file."""
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def cell(value):
        if isinstance(value, tuple):
            return '<c r="{}"><v>{}</v></c>'.format(*value)
        is_text = isinstance(value, str)
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>' if is_text else f"<c><v>{value}</v></c>"
        )

    def links(kind, **targets):
        each = (
            f'<Relationship Id="{n}" Type="{kinds}/{kind}" Target="{t}"/>'
            for n, t in targets.items()
        )
        return f"<Relationships>{''.join(each)}</Relationships>"

    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as book:
        listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book.writestr("_rels/.rels", links("officeDocument", book="xl/workbook.xml"))
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{kinds}"><sheets>{listed}</sheets></workbook>'
        )
        book.writestr(
            "xl/_rels/workbook.xml.rels",
            links("worksheet", **{n: f"worksheets/{n}.xml" for n in sheets}),
        )
        for name, rows in sheets.items():
            body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            )
    return file.getvalue()


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


def label_studio_task(image, *choices):
    def result(choice):
        return {"result": [{"from_name": "choice", "value": {"choices": [choice]}}]}

    data = {"image": f"/data/upload/3/{image}"}
    return {
        "id": 1,
        "data": data,
        "annotations": list(map(result, choices)),
        "predictions": [result("owl")],
    }


def vertex_line(image, label, use):
    labels = {"aiplatform.googleapis.com/ml_use": use}
    annotation = {"displayName": label}
    return json.dumps(
        {
            "imageGcsUri": image,
            "classificationAnnotation": annotation,
            "dataItemResourceLabels": labels,
        }
    )


def edge_impulse(labels):
    files = [
        {"path": path, "category": path.split("/")[0], "label": {"type": "label", "label": label}}
        for path, label in labels.items()
    ]
    return json.dumps({"version": 1, "files": files})


# Each has two training images, a cat and a dog. A file with no content is an image.
EXPORTS = {
    "kaggle": {
        "train.csv": "id,label\n1,cat\n2,dog",
        "test.csv": "id\n1",
        "sample_submission.csv": "id,label\n1,dog",
        **dict.fromkeys(["train_images/1.jpg", "train_images/2.jpg", "test_images/1.jpg"]),
    },
    "kaggle, in parts": {
        "trainLabels.csv": "image_id,cat,dog\na,1,0\nb,0,1",
        **dict.fromkeys(["part_1/a.jpg", "part_2/b.png"]),
    },
    "kaggle, with the test's answers": {
        "train.csv": "id,label\n1,cat\n2,dog",
        "solution.csv": "id,label\n3,owl",
        **dict.fromkeys(["train/1.jpg", "train/2.jpg", "test/3.jpg"]),
    },
    "hugging face": {
        "metadata.csv": "file_name,label\ntrain/a.jpg,cat\ntest/c.jpg,owl\ntrain/b.jpg,dog",
        **dict.fromkeys(["train/a.jpg", "train/b.jpg", "test/c.jpg"]),
    },
    "hugging face, by split": {
        "train/metadata.jsonl": '{"file_name": "a.jpg", "label": "cat"}\n\n'
        '{"label": "dog", "file_name": "b.jpg"}\n',
        "test/metadata.jsonl": '{"file_name": "a.jpg", "label": "owl"}',
        **dict.fromkeys(["train/a.jpg", "train/b.jpg", "test/a.jpg"]),
    },
    "parquet of paths": {
        "metadata.parquet": parquet(file_name=["images/a.jpg", "images/b.jpg"], label=PETS),
        **dict.fromkeys(["images/a.jpg", "images/b.jpg"]),
    },
    "label studio": {
        "export.csv": "choice,id,image\ncat,1,/data/upload/3/a%201.jpg\n"
        "dog,2,/data/local-files/?d=pets/b.jpg",
        "export.json": json.dumps(
            [label_studio_task("a%201.jpg", "cat", "cat"), label_studio_task("b.jpg", "dog")]
        ),
        **dict.fromkeys(["images/a 1.jpg", "images/b.jpg"]),
    },
    "label studio, beside the originals": {
        "export.csv": "choice,image\ncat,/data/upload/3/0a1b2c3d-a.jpg\n"
        "dog,/data/upload/3/99ff99ff-b.jpg",
        **dict.fromkeys(["photos/a.jpg", "photos/b.jpg"]),
    },
    "roboflow": {
        "README.roboflow.txt": "Exported with love.",
        "train/_classes.csv": "filename, cat, dog\na.jpg, 1, 0\nb.jpg, 0, 1",
        "valid/_classes.csv": "filename, cat, dog\nc.jpg, 1, 0",
        **dict.fromkeys(["train/a.jpg", "train/b.jpg", "valid/c.jpg"]),
    },
    "cvat": {
        "annotations.xml": '<annotations><image name="a.jpg"><tag label="cat"/></image>'
        '<image name="b.jpg"><tag label="dog"/></image></annotations>',
        **dict.fromkeys(["images/default/a.jpg", "images/default/b.jpg"]),
    },
    "vertex": {
        "import.jsonl": "\n".join(
            map(
                vertex_line,
                ["a.jpg", "c.jpg", "b.jpg"],
                ["cat", "owl", "dog"],
                ["training", "test", "training"],
            )
        ),
        **dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]),
    },
    "excel": {
        "pets.xlsx": workbook(
            blank=[],
            notes=[["Our pets"]],
            list=[["2026"], ["ID", "Class"], [1, "cat"], [2, "dog "]],
        ),
        "~$pets.xlsx": "locked",
        **dict.fromkeys(["photos/1.jpg", "photos/2.jpg"]),
    },
    "excel, by split": {
        "pets.xlsx": workbook(
            Test=[["path", "label"], ["c.jpg", "owl"]],
            Train=[["path", "label"], ["a.jpg", "cat"], ["b.jpg", "dog"]],
        ),
        **dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]),
    },
    "label studio, corrected": {
        "export.csv": "annotation_id,label,choice,image\n"
        "1,owl,cat,/data/upload/3/0a1b2c3d-IMG_2_1.jpg\n2,owl,dog,/data/local-files/?d=C%3A%5Cb.jpg",
        "export.json": json.dumps(
            [
                label_studio_task(image, choice) | {"meta": {"label": "owl"}}
                for image, choice in [("0a1b2c3d-IMG_2_1.jpg", "cat"), ("b.jpg", "dog")]
            ]
        ),
        **dict.fromkeys(["photos/IMG 2 (1).jpg", "photos/b.jpg"]),
    },
    "label studio, from a cloud": {
        "export.csv": "annotation_id,annotator,sentiment,id,image\n1,1,cat,1,s3://bucket/x/a.jpg\n"
        f"2,1,dog,2,/tasks/2/resolve/?fileuri={base64.b64encode(b'gs://bucket/y/a.jpg').decode()}",
        **dict.fromkeys(["x/a.jpg", "y/a.jpg"]),
    },
    "cvat, with one name in two subsets": {
        "annotations.xml": "<annotations>"
        + "".join(
            f'<image name="{name}.jpg" subset="{subset}"><tag label="{label}"/></image>'
            for name, subset, label in [
                ("a", "Test", "owl"),
                ("a", "Train", "cat"),
                ("b", "Train", "dog"),
            ]
        )
        + "</annotations>",
        **dict.fromkeys(["images/Test/a.jpg", "images/Train/a.jpg", "images/Train/b.jpg"]),
    },
    "hugging face, with splits of other names": {
        "train/metadata.csv": "file_name,label\na.jpg,cat\nb.jpg,dog",
        **{f"{name}/metadata.csv": "file_name,label\na.jpg,owl" for name in ("dev", "unseen")},
        **dict.fromkeys(["train/a.jpg", "train/b.jpg", "dev/a.jpg", "unseen/a.jpg"]),
    },
    "edge impulse": {
        "info.labels": edge_impulse(
            {"training/a.jpg": "cat", "training/b.jpg": "dog", "testing/c.jpg": "owl"}
        ),
        **dict.fromkeys(["training/a.jpg", "training/b.jpg", "testing/c.jpg"]),
    },
    "labelme": {
        "a.json": '{"flags": {"cat": true, "dog": false}, "shapes": []}',
        "b.json": '{"flags": {"cat": false, "dog": true}, "shapes": []}',
        **dict.fromkeys(["a.jpg", "b.jpg"]),
    },
    "fiftyone": {
        "labels.json": '{"classes": ["dog", "cat"], "labels": {"a": 1, "b": 0, "c": null}}',
        **dict.fromkeys(["data/a.jpg", "data/b.jpg", "data/c.jpg"]),
    },
    "fiftyone, in folders": dict.fromkeys(["_unlabeled/c.jpg", "cat/a.jpg", "dog/b.jpg"]),
    "timelapse": {
        "TimelapseData.csv": "File,RelativePath,Class\n1.JPG,north\\may,cat\n1.JPG,south,dog",
        **dict.fromkeys(["north/may/1.JPG", "south/1.JPG"]),
    },
    "caffe, numbering its folders": {
        "train.txt": "cat/a 1.jpg 0\ndog/b.jpg 1\n",
        "val.txt": "dog/c.jpg 1\n",
        **dict.fromkeys(["cat/a 1.jpg", "dog/b.jpg", "dog/c.jpg"]),
    },
    "names to labels": {
        "pets.json": '{"a.jpg": "cat", "b.jpg": "dog"}',
        **dict.fromkeys(["monday/a.jpg", "tuesday/b.jpg"]),
    },
    "webdataset": {"a.cls": "cat\n", "a.l.jpg": None, "b.json": '{"label": "dog"}', "b.png": None},
    "class folders, with a table of splits": {
        "list.csv": "path,label,split\ncat/a.jpg,cat,train\n"
        "dog/b.jpg,dog,train\ndog/c.jpg,dog,test",
        **dict.fromkeys(["cat/a.jpg", "dog/b.jpg", "dog/c.jpg"]),
    },
}


@pytest.fixture
def write(folder):
    def write(files):
        root = folder(*files)
        for name, content in files.items():
            if content is not None:
                (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return write


def learn(data, **columns):
    return open_labelled(data, purpose="learn", columns=Columns(**columns))


def results(source):
    images = list(decode(source, Preprocessing(8)))
    assert len(images) == source.count
    return [image.error or image.label for image in images]


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_is_read_as_it_comes(write, export):
    root = write(EXPORTS[export])
    packed = (
        shutil.make_archive(root, "zip", root),
        shutil.make_archive(root, "tar", root.parent, root.name),
    )
    for data in root, *packed:
        assert results(learn(data)) == PETS
        assert learn(data).notes[0].startswith("Took the labels from")


@pytest.mark.parametrize(
    ("export", "table"),
    [
        ("kaggle", "train.csv"),
        ("label studio", "export.csv"),
        ("label studio", "export.json"),
        ("cvat", "annotations.xml"),
        ("excel", "pets.xlsx"),
        ("label studio, corrected", "export.json"),
        ("timelapse", "TimelapseData.csv"),
    ],
)
def test_a_table_finds_its_images(write, export, table):
    path = write(EXPORTS[export]) / table
    assert results(learn(path)) == PETS
    assert results(open_unlabelled(path)) == [None, None]


def test_each_split_has_its_own_table_and_images(write, png):
    root = write(EXPORTS["hugging face, by split"])
    [sample] = open_labelled(root, purpose="evaluate")
    assert (sample.label, sample.fetch().read_bytes()) == ("owl", png("test/a.jpg"))


def test_a_missing_image_has_no_stand_in(write):
    root = write(EXPORTS["kaggle"])
    (root / "train_images/1.jpg").unlink()
    for data in root, root / "train.csv":
        assert results(learn(data))[0].startswith("no such file")
    (root / "list.csv").write_text("path,label\nelsewhere/2.jpg,dog")
    assert results(learn(root / "list.csv"))[0].startswith("no such file")


def test_the_images_folder_settles_where_they_are(write, tmp_path):
    root = write(dict.fromkeys(["photos/a.jpg", "masks/a.png"]))
    (root / "list.csv").write_text("id,label\na,cat")
    assert "could be 'masks/a.png', 'photos/a.jpg'" in results(learn(root / "list.csv"))[0]
    for data in root, root / "list.csv":
        assert results(learn(data, images=root / "photos")) == ["cat"]
    paths = ["gs://bucket/x/a.jpg", "Z:\\old\\a.jpg", "/old/a.jpg", "photos/a.jpg", "dog/a.jpg"]
    (tmp_path / "far.csv").write_text("".join(f"{path},cat\n" for path in paths))
    *found, missing = results(learn(tmp_path / "far.csv", images=root / "photos"))
    assert (found, missing) == (["cat"] * 4, f"no such file under {root / 'photos'}")
    with pytest.raises(DataError, match="--images must name a folder"):
        learn(root / "list.csv", images=root / "nowhere")


def test_a_refusal_names_the_table_and_the_option_that_would_serve(write):
    root = write(EXPORTS["kaggle"] | {"train.csv": "id,breed\n1,cat\n2,dog"})
    with pytest.raises(DataError, match=r"train\.csv line 1 has no label column.*--label-column"):
        learn(root)
    assert results(learn(root, label="breed")) == PETS
    (root / "train.csv").write_text("image,label\ns3://bucket/2.jpg,dog")
    with pytest.raises(DataError, match=r"train\.csv names no image that is here.*--images"):
        learn(root)


def test_people_who_disagree_make_a_bad_row(write):
    tasks = [label_studio_task("a.jpg", "cat", "dog"), label_studio_task("a.jpg"), 7]
    root = write({"a.jpg": None, "export.json": json.dumps(tasks)})
    several, none, broken = results(learn(root))
    assert "several labels, 'cat', 'dog'" in several
    assert (none, broken) == ("the label is null", "it is not a JSON record")


def test_a_folder_of_tar_shards_is_read_by_split(write, tmp_path):
    root = write({"a.cls": "3", "a.jpg": None})
    for name in "train-0", "train-1", "test-0":
        shutil.make_archive(tmp_path / "shards" / name, "tar", root)
    source = learn(tmp_path / "shards")
    assert (source.split, results(source)) == ("train", ["3", "3"])
    assert open_unlabelled(tmp_path / "shards").count == 3


@pytest.mark.parametrize(
    ("folders", "name", "content"),
    [
        (["train_images", "test_images"], "train.csv", "id,breed\n0,manx"),
        (["images"], "data.csv", "path,label\ngone.jpg,cat"),
        (["images"], "coco.json", '{"images": [{"file_name": "0.jpg"}], "annotations": []}'),
        (["images"], "pets.xlsx", "damaged"),
        (["images", "masks"], "data.csv", "id,breed\n0,manx"),
        (["jpg"], "imagelabels.mat", "\0"),
        (["holiday"], "list.csv", "0.jpg,cat"),
        (["batch1", "batch2"], "list.csv", "file,breed\n0.jpg,manx"),
        (["seg_train", "seg_test"], "list.csv", "picture,kind\n0.jpg,manx"),
        (["scans"], "book.xlsx", workbook(one=[["Foto", "Ergebnis"], ["0.jpg", "gut"]])),
        (["north", "south"], "survey.csv", "File,RelativePath,Tier\n0.jpg,north,Reh"),
        (["monday", "tuesday"], "labels.csv", "monday/0.jpg,manx"),
        (["monday", "tuesday"], "sheet.csv", "image,defect\nmonday/0.jpg,dent"),
        (["monday", "tuesday"], "list.csv", "path,label\nmonday/0.jpg,круг".encode("cp1251")),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_label_file_that_cannot_be_read_stops_the_folder(write, folders, name, content):
    root = write({name: content, **{f"{folder}/{n}.jpg": None for n, folder in enumerate(folders)}})
    with pytest.raises(DataError, match=name):
        learn(root)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("LICENSE.txt", "cat/0.jpg by Ann\ndog/1.jpg by Bo"),
        ("shots.csv", "file,camera,width\n0.jpg,A,640\n1.jpg,A,800"),
        ("stock.xlsx", workbook(one=[[("A1", 1)], [("CQ1048576", 2)]])),
        ("labels.txt", "cat\ndog"),
        ("train.txt", "cat/0.jpg 0\ndog/1.jpg 1"),
        ("credits.csv", "file,author\n0.jpg,Ann"),
        ("train_log.csv", "epoch,loss\n0,1.5\n1,0.5"),
        ("results.xlsx", workbook(one=[["loss"], [1.5]])),
        ("results.xlsx", workbook(one=[["class", "loss"], ["all", 1.5]])),
        ("labels.csv", "0.jpg,cat\n1.jpg,dog"),
        ("labels.csv", "path,label\ncat/0.jpg,cat"),
        ("labels.csv", "path,label\ncat/0.jpg,0\ndog/1.jpg,1"),
        ("answers.csv", "path,label,score,task,unknown\ncat/0.jpg,dog,0.6,pets,False"),
        ("cat/0.json", '{"shapes": [{"label": "ear"}]}'),
        ("cat/0.txt", "A cat on a mat."),
    ],
    ids=lambda value: str(value)[:16],
)
def test_other_files_leave_class_folders_as_they_are(write, name, content):
    root = write({name: content, "cat/0.jpg": None, "dog/1.jpg": None})
    assert results(learn(root)) == results(open_labelled(root, purpose="evaluate")) == PETS


@pytest.mark.parametrize("classes", [["grade1", "grade2"], ["photo", "sketch"], ["good"]])
def test_unrelated_files_cast_no_doubt_on_classes_with_plain_names(write, classes):
    files = {"settings.json": '{"gain": 2}', "log.csv": "epoch,loss\n1,1.5"}
    assert results(learn(write(files | {f"{name}/0.jpg": None for name in classes}))) == classes


def test_a_table_that_half_agrees_with_folders_or_another_table_is_refused(write):
    rows = "path,label\ncat/0.jpg,cat\ncat/1.jpg,dog"
    root = write({"labels.csv": rows, "cat/0.jpg": None, "cat/1.jpg": None})
    with pytest.raises(
        DataError, match=r"line 3.*labelled 'dog', and lies in the class folder 'cat'"
    ):
        learn(root)
    assert results(learn(root / "labels.csv")) == PETS
    write({"labels.csv": "id,label\n0,manx", "old.csv": "id,label\n0,tabby"})
    with pytest.raises(DataError, match=r"disagree, at .*labels\.csv.*old\.csv"):
        learn(root)


def test_a_column_of_splits_is_known_by_its_values(write):
    rows = "path,label,phase,note\n0.jpg,cat,train,test\n1.jpg,dog,Test,test"
    root = write({"list.csv": rows, "0.jpg": None, "1.jpg": None})
    for data in root, root / "list.csv":
        assert results(learn(data)) == ["cat"]
        assert results(open_labelled(data, purpose="evaluate")) == ["dog"]


def test_a_table_on_its_own_keeps_test_folders_out_and_caffes_numbers(write):
    assert results(learn(write(EXPORTS["hugging face"]) / "metadata.csv")) == PETS
    assert results(learn(write(EXPORTS["caffe, numbering its folders"]) / "train.txt")) == [
        "0",
        "1",
    ]


def test_rival_labels_are_named_and_the_option_settles_it(write, tmp_path):
    root = write({"images/a.jpg": None, "images/a.cls": "cat", "list.csv": "path,label\na.jpg,dog"})
    with pytest.raises(DataError, match=r"list\.csv' and in a file beside each image.*--labels"):
        learn(root)
    (tmp_path / "far.csv").write_text("path,label\nD:\\old\\a.jpg,owl")
    for data in root, shutil.make_archive(root, "zip", root):
        for table, label in (root / "list.csv", "dog"), (tmp_path / "far.csv", "owl"):
            assert results(open_labelled(data, table, purpose="learn")) == [label]
    with pytest.raises(DataError, match="goes with a folder or an archive"):
        open_labelled(root / "list.csv", root / "list.csv", purpose="learn")


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        ("FiftyOne", "0s.json", '{"labels": {"0": [{"label": "ear", "bounding_box": [0]}]}}'),
        ("labelme", "0.json", '{"shapes": [{"shape_type": "rectangle"}]}'),
    ],
    ids=lambda value: value[:10],
)
def test_other_boxes_are_refused_by_name_unless_with_class_folders(write, kind, name, content):
    root = write({name: content, "day1/0.jpg": None, "day2/1.jpg": None})
    with pytest.raises(DataError, match=f"{kind} boxes"):
        learn(root)
    for old, new in zip(["day1", "day2"], PETS, strict=True):
        (root / old).rename(root / new)
    assert results(learn(root)) == PETS


@pytest.mark.parametrize("corner", ["CQ1048576", "XFD1048576", "H1048576"])
def test_a_workbook_with_distant_cells_is_refused(write, corner):
    root = write({"list.xlsx": workbook(one=[[("A1", 1)], [(corner, 2)]])})
    with pytest.raises(DataError, match="cells too far apart"):
        learn(root / "list.xlsx")


def test_a_zip_in_a_folder_is_named(write):
    with pytest.raises(DataError, match=r"Did not look inside .*train\.zip"):
        learn(write({"train.zip": "PK"}))
