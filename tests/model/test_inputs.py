"""Each verb takes people's files as the readers do, and passes on what they say."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import digits, snapshot
from PIL import Image

from budwood import DataError, Model, Unreadable

CLASSES = ["007", "café"]
VERBS = ["learn", "stream", "evaluate"]
ROWS = [(f"{name}/{number}.png", name) for name in CLASSES for number in range(2)]


def fill(folder, skip=10):
    for name, digit in zip(CLASSES, "01", strict=True):
        (folder / name).mkdir(parents=True)
        for number, pixels in enumerate(digits(digit, 2, skip)[0]):
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def cluttered(root):
    data = fill(root / "data")
    (data / "Thumbs.db").write_text("clutter")
    (data / "empty").mkdir()
    (data / "007" / "more").mkdir()
    (data / "007" / "0.png").rename(data / "007" / "more" / "0.JPG")
    (data / "café").rename(data / "cafe\u0301")
    first, second = Image.open(data / "007" / "1.png"), Image.new("L", (8, 8))
    first.copy().save(data / "007" / "1.png", "TIFF", save_all=True, append_images=[second])
    return data, ["hidden or non-image", "empty folder", "nested folders", "first frame"]


def zipped(root):
    fill(root / "data")
    return shutil.make_archive(root / "data", "zip", root, "data"), ["wrapper folder"]


def from_excel(root):
    lines = ["My photos;", ";", " File ;CLASS", *(f"data\\{path};{name}" for path, name in ROWS)]
    fill(root / "data")
    (root / "list.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    return root / "list.csv", []


def sharded(root):
    data = fill(root / "data")
    (root / "shards").mkdir()
    for number, rows in enumerate([ROWS[:1], ROWS[1:]]):
        records = [{"image": (data / path).read_bytes(), "label": name} for path, name in rows]
        pq.write_table(pa.Table.from_pylist(records), root / "shards" / f"{number}.parquet")
    return root / "shards", []


FORMS = [cluttered, zipped, from_excel, sharded]


@pytest.fixture(scope="module")
def taught(new_model, tmp_path_factory):
    model = new_model(image_size=16)
    model.learn(fill(tmp_path_factory.mktemp("taught"), skip=0), adapter="head")
    return model


@pytest.fixture
def model(taught):
    yield taught
    while taught.info().revision > 1:
        taught.undo()


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_its_images_classes_and_notes(model, tmp_path, form, verb):
    data, notes = form(tmp_path)
    result = getattr(model, verb)(data)
    assert (result.images, model.info().classes) == (4, CLASSES)
    assert [note for note in notes if note not in " ".join(result.notes)] == []


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_predictions(model, tmp_path, form):
    def scores(data):
        return sorted(prediction.score for prediction in model.predict(data))

    assert scores(form(tmp_path)[0]) == pytest.approx(scores(fill(tmp_path / "plain")), abs=1e-4)


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_reads_its_own_split(model, tmp_path, verb):
    fill(tmp_path / "train")
    (fill(tmp_path / "test", skip=20) / "007" / "0.png").unlink()
    assert getattr(model, verb)(tmp_path).images == (3 if verb == "evaluate" else 4)


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png", "cat/b.png"], "loose image"),
        (["train/a.png", "test/b.png"], "splits or classes"),
        (["all/cat/a.png"], "wrapper or a class"),
        (["cat/notes.txt"], "no images"),
    ],
)
def test_an_unclear_folder_is_refused_for_labels(model, tmp_path, verb, names, message):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(tmp_path / name, "PNG")
    before = snapshot(model.path)
    with pytest.raises(DataError, match=message):
        getattr(model, verb)(tmp_path)
    assert snapshot(model.path) == before


@pytest.fixture
def bad_rows(tmp_path):
    fill(tmp_path)
    (tmp_path / "text.tif").write_text("Not found")
    (tmp_path / "cut.png").write_bytes((tmp_path / "007" / "0.png").read_bytes()[:60])
    bad = ["text.tif", "cut.png", "absent.png", "D:\\a.png", "https://example.invalid/a.png"]
    rows = [("path", "label"), *((path, "007") for path in bad), *ROWS]
    (tmp_path / "list.csv").write_bytes("\n".join(map(",".join, rows)).encode())
    return tmp_path / "list.csv"


@pytest.mark.parametrize("verb", VERBS)
def test_bad_rows_are_refused_or_skipped_and_counted(model, bad_rows, verb):
    with pytest.raises(DataError, match=r"line 2: text\.tif"):
        getattr(model, verb)(bad_rows)
    assert model.info().revision == 1
    result = getattr(model, verb)(bad_rows, skip_bad=True)
    assert (result.images, result.skipped) == (4, 5)


def test_prediction_reports_bad_rows_and_finishes(model, bad_rows):
    assert [isinstance(r, Unreadable) for r in model.predict(bad_rows)] == [True] * 5 + [False] * 4


@pytest.mark.parametrize("verb", VERBS)
def test_identical_images_count_once(model, tmp_path, verb):
    data = fill(tmp_path)
    Image.open(data / "007" / "0.png").save(data / "007" / "copy.bmp")
    assert getattr(model, verb)(data).images == 4


def test_a_tilde_is_the_home_folder(backbones, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for number, (image, label) in enumerate(zip(*digits("01", 2), strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "data" / label / f"{number}.png")
    model = Model("~/model", backbone=backbones["vit"], image_size=32)
    model.learn("~/data", task="digits")
    model.pack("~/task", task="digits")
    model.add("~/task", task="again")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "model", "task"]


def test_a_list_of_one_missing_path_gives_a_record_like_any_list(new_model, tmp_path):
    model = new_model()
    model.learn(*digits("01", 2))
    assert model.predict([tmp_path / "gone.png"])[0].error == "does not exist"
    with pytest.raises(DataError, match="does not exist"):
        model.predict(tmp_path / "gone.png")


def test_an_array_of_paths_is_a_list_of_them(new_model, tmp_path):
    images, labels = digits("01", 2)
    paths = np.array([str(tmp_path / f"{number}.png") for number in range(4)])
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    model = new_model()
    model.learn(paths, labels)
    assert [record.path for record in model.predict(paths)] == list(paths)
