"""How a model reads pixels and tables, from the command and from Python."""

import shutil
import threading

import format_one
import numpy as np
import pytest
from pictures import digits as drawn
from PIL import Image

from budwood import Model, ModelError
from budwood.data import watching

IMAGES, LABELS = drawn("01", 6)


def write(folder, images=IMAGES, *, times=None, suffix="png"):
    for number, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        values = image if times is None else image.astype(np.uint16) * times
        Image.fromarray(values).save(folder / label / f"{number}.{suffix}")
    return folder


def scores(model, inputs):
    return [(record.label, record.score) for record in model.predict(inputs)]


@pytest.mark.parametrize("verb", ["learn", "stream"])
def test_a_model_takes_its_range_from_its_first_lesson(budwood, backbone, tmp_path, verb):
    folder, options = tmp_path / "model", ("--backbone", backbone, "--image-size", 32)
    learned = budwood(verb, folder, write(tmp_path / "ten", times=4), *options)
    assert "from 0 to 1,023" in learned.out
    assert budwood("info", folder, "--json").record["range"] == [0, 1023]
    twins = budwood(verb, folder, write(tmp_path / "eight"), "--json").record
    assert (twins["already_learned"], twins["images"], twins["revision"]) == (12, 0, 1)

    run = budwood("predict", folder, write(tmp_path / "twelve", times=16), "--json")
    assert all("were clipped" in record["notes"][0] for record in run.records)
    assert "0 to 1,023, were clipped, in 12 images" in run.err
    assert "were clipped" in budwood("evaluate", folder, tmp_path / "twelve").out
    assert "--range 0,4095" in budwood(verb, folder, tmp_path / "twelve", code=1).err
    assert budwood("info", folder, "--json").record["revision"] == 1


def test_a_range_may_be_given_later_and_undone(budwood, model, tmp_path):
    deep = write(tmp_path / "deep", times=4)
    assert "has no range" in budwood("predict", model, deep).err
    budwood("learn", model, deep, "--range", "12", code=2)
    for wrong in "9,1", "0,inf", "nan,1":
        assert "two numbers" in budwood("learn", model, deep, "--range", wrong, code=1).err
    budwood("learn", model, deep, "--range", "-100,4095", "--task", "digits")
    assert "Range of deep images: -100 to 4,095" in budwood("info", model).out
    budwood("undo", model)
    assert Model(model).info().range is None


def test_frames_take_a_range_too(backbone, tmp_path):
    with Model(tmp_path / "model", backbone=backbone, image_size=32) as model:
        model.observe(IMAGES[:3], LABELS[:3])
        model.observe([image.astype(np.uint16) * 16 for image in IMAGES], LABELS)
    assert (model.info().range, model.info().experts[0].images) == ((0, 4095), 12)


def test_a_task_file_carries_its_range(model, backbone, tmp_path):
    def packed(name, times):
        home = Model(tmp_path / name, backbone=backbone, image_size=32)
        home.learn(write(tmp_path / f"{name}-data", times=times), task=name, adapter="head")
        home.pack(tmp_path / f"{name}.task", task=name)
        return tmp_path / f"{name}.task"

    ten, twelve = packed("ten", 4), packed("twelve", 16)
    for host in Model(model), Model(tmp_path / "empty", backbone=backbone):
        host.add(ten)
        assert host.info().range == (0, 1023)
        with pytest.raises(ModelError, match="range 0 to 4,095, and the model's is 0 to 1,023"):
            host.add(twelve)


def test_a_model_of_format_1_keeps_its_reading(budwood, tmp_path):
    format_one.write_patches(folder := tmp_path / "old")
    deep, model = write(tmp_path / "deep", times=4), Model(folder)
    top_bytes = write(tmp_path / "top", [image >> 6 for image in IMAGES])
    assert scores(model, deep) == scores(model, top_bytes)
    assert "under a sixteenth" in budwood("learn", folder, deep, "--skip-bad").out
    assert (model.info().range, scores(model, deep)) == (None, scores(model, top_bytes))
    assert "0 to 65,535" in budwood("learn", folder, deep, "--range", "0,1023", code=1).err


def test_a_frame_corrects_what_was_learned_from_its_file(backbone, tmp_path):
    large = [np.asarray(Image.fromarray(i).resize((320, 240)).convert("RGB")) for i in IMAGES]
    folder = write(
        tmp_path / "photos", [image * np.uint8([1, 1, 0]) for image in large], suffix="jpg"
    )
    model = Model(tmp_path / "model", backbone=backbone, image_size=32)
    model.learn(folder, adapter="head")
    frame = np.asarray(Image.open(folder / "0/0.jpg"))
    camera = Model(tmp_path / "model", bgr=True)
    assert scores(model, folder / "0/0.jpg") == scores(model, frame)
    assert scores(model, frame) == scores(camera, frame[..., ::-1]) != scores(camera, frame)
    update = camera.learn([frame[..., ::-1]], ["1"])
    assert (update.relabelled, update.images) == (1, 0)


def test_a_table_may_lie_apart_from_its_images_in_any_encoding(budwood, quickly, tmp_path):
    images, table = write(tmp_path / "far/images"), tmp_path / "near/list.csv"
    names = {"0": "ноль", "1": "один"}
    table.parent.mkdir()
    rows = "".join(f"{number},{names[label]}\n" for number, label in enumerate(LABELS))
    table.write_text(f"id,label\n{rows}", encoding="cp1251")
    folder, options = tmp_path / "model", ("--images", images, "--encoding", "cp1251")
    assert "--encoding" in budwood("learn", folder, table, *options[:2], *quickly, code=1).err
    learned = budwood("learn", folder, table, *options, *quickly, "--json").record
    assert (learned["images"], learned["classes_added"]) == (12, ["ноль", "один"])
    assert budwood("stream", folder, table, *options, "--json").record["already_learned"] == 12
    assert budwood("evaluate", folder, table, *options, "--json").record["images"] == 12
    assert len(budwood("predict", folder, table, *options, "--json").records) == 12
    assert Model(folder).evaluate(table, images=images, encoding="cp1251").images == 12


def test_the_labels_option_settles_a_folder_that_is_refused(budwood, quickly, tmp_path):
    data, folder = write(tmp_path / "data"), tmp_path / "model"
    rows = [f"{label}/{n}.png,{'odd' if n % 2 else label}" for n, label in enumerate(LABELS)]
    (data / "list.csv").write_text("\n".join(["path,label", *rows]))
    assert "--labels" in budwood("learn", folder, data, *quickly, code=1).err
    learned = budwood("learn", folder, data, "--labels", data, *quickly, "--json").record
    assert learned["classes_added"] == ["0", "1"]
    corrected = budwood("learn", folder, data, "--labels", data / "list.csv", "--json").record
    assert (corrected["classes_added"], corrected["relabelled"]) == (["odd"], 6)


def test_dssae_does_not_relearn_a_watched_folder_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "SETTLE_SECONDS", 0)
    monkeypatch.setattr("budwood.model.methods.dssae.BUFFER", 20)
    folder = write(tmp_path / "arrivals")

    def restart():
        model = Model(tmp_path / "model", method="dssae")
        update = next(model.watch(folder, stop=threading.Event()))
        return update.images, update.already_learned, update.revision

    assert restart() == (12, 0, 1)
    assert restart() == (0, 12, 1)
    shutil.move(folder / "0/0.png", folder / "1/0.png")
    assert restart() == (1, 11, 2)
