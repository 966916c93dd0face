"""A finder that is taught from boxes."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from clips import boxed, coco_ap50, passing, scene, write_clip
from fastapi.testclient import TestClient
from PIL import Image

from budwood import BudwoodError, DataError, Model
from budwood.data import Box
from budwood.store import Folder
from budwood.subjects.scoring import matches

TEST = boxed(6, skip=100)


def only(label, images, boxes):
    return images, [[each for each in own if each["label"] == label] for own in boxes]


def weights(model):
    finder = model._main_repository.folder.current().finder
    arrays = finder.files["weights"].arrays()
    return np.concatenate(
        [arrays[name][np.argsort(finder.classes)].ravel() for name in ("heat", "box", "mend")]
    )


def finds(records):
    return [[Box(*each.box, each.label, each.score) for each in r.subjects] for r in records]


def truths(boxes):
    return [[Box(*each["box"], each["label"]) for each in own] for own in boxes]


def save(folder, images, boxes):
    folder.mkdir()
    rows = [["path", "left", "top", "right", "bottom", "label"]]
    for number, (image, own) in enumerate(zip(images, boxes, strict=True)):
        image.save(folder / f"{number}.png")
        rows += [[f"{number}.png", *each["box"], each["label"]] for each in own]
    (folder / "boxes.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return folder


def test_it_finds_and_names_each_subject(taught):
    *records, empty = Model(taught).predict([*TEST[0], scene([])])
    for found, true in zip(finds(records), truths(TEST[1]), strict=True):
        assert sorted(matches(found, true)) == [0, 1]
    assert empty.subjects == [] and empty.size == (160, 120)
    assert all(0 < each.score <= each.presence < 1 for each in records[0].subjects)


def test_evaluate_agrees_with_pycocotools_and_shows_the_faults(taught, tmp_path, budwood):
    images, boxes = TEST[0], [list(own) for own in TEST[1]]
    boxes[0][0] = {"box": (0, 0, 9, 9), "label": boxes[0][0]["label"]}
    boxes[1].append({"box": (0, 0, 9, 9), "label": "<ant>"})
    data, page = save(tmp_path / "test", images, boxes), tmp_path / "report.html"
    (result,) = budwood("evaluate", taught, data, "--json", "--report", page)
    true = [[box for box in own if box.label != "<ant>"] for own in truths(boxes)]
    found = finds(Model(taught).predict(images, min_score=0))
    by_class = {name: each["ap50"] for name, each in result["per_class"].items()}
    assert by_class == pytest.approx(coco_ap50(true, found, ["brick", "grass"]))
    moved = result["per_class"][boxes[0][0]["label"]]
    assert (moved["missed"], moved["false_finds"], result["count_error"]) == (1, 1, 0)
    assert result["unlearned"] == {"<ant>": 1}
    assert "1 missed, 1 false" in page.read_text() and "<ant>" not in page.read_text()
    assert f"AP50: {result['ap50']:.1%}" in budwood("evaluate", taught, data)


def test_the_command_lists_and_draws_subjects(taught, tmp_path, budwood):
    data = save(tmp_path / "test", [TEST[0][0], scene([])], [[], []])
    table = tmp_path / "found.csv"
    first, _ = budwood("predict", taught, data, "--json", "--csv", table, "--draw", data)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [row["label"] for row in rows] == [each["label"] for each in first["subjects"]] + [""]
    assert [int(rows[0][edge]) for edge in ("left", "top", "right", "bottom")] == first["subjects"][
        0
    ]["box"]
    assert Image.open(first["drawing"]).size == (160, 120)
    said = budwood("predict", taught, data).splitlines()  # which passes over the drawings
    assert sum(line.startswith(str(data)) for line in said) == 2


def test_one_class_a_lesson_gives_the_same_finder_in_any_order(taught, new_model):
    model = new_model()
    for label in "grass", "brick":
        model.learn(*only(label, *boxed(12)), task="yard", adapter="head")
    assert np.allclose(weights(model), weights(Model(taught)), atol=0.01)
    assert not model.learn(*boxed(12), task="yard").saved


def test_an_unboxed_old_class_is_not_learned_as_background(folder):
    model = Model(folder)
    before = weights(model)
    model.learn(*only("gravel", *boxed(8, ("brick", "gravel"), skip=50)), task="yard")
    assert model.info().finder_classes == ["brick", "grass", "gravel"]
    assert model.evaluate(*boxed(4, ("brick", "gravel"), skip=200)).ap50 > 0.9
    model.forget("gravel")
    assert np.array_equal(weights(model), before)
    model.undo()
    assert "gravel" in model.info().finder_classes


def test_a_mended_or_withdrawn_picture_leaves_no_trace(taught, folder, new_model):
    model, (images, boxes) = Model(folder), boxed(1, skip=12)
    wrong = [{**boxes[0][0], "box": (0, 0, 20, 20)}, boxes[0][1]]
    model.learn(images, [wrong], task="yard")
    model.learn(images, boxes, task="yard")
    assert model.info().experts[0].images == 26
    assert model.forget(images=images).images == 1
    assert model.info().experts[0].images == 24
    assert np.allclose(weights(model), weights(Model(taught)), atol=0.01)


def test_a_phones_photo_can_be_withdrawn(folder, tmp_path):
    """It is hashed from a reduced decoding, and boxed in a full one."""
    (image,), (boxes,) = boxed(1, skip=12)
    image.resize((4000, 3000)).save(photo := tmp_path / "photo.jpg")
    Model(folder).learn([photo], [[{**b, "box": np.multiply(b["box"], 25)} for b in boxes]])
    assert Model(folder).forget(images=photo).images == 1


def test_pictures_without_boxes_are_background(folder, new_model):
    decoy = scene([{"box": (60, 40, 96, 76), "label": "gravel"}])
    model = Model(folder)
    before = max(each.presence for each in model.predict(decoy, min_score=0)[0].subjects)
    assert model.learn([decoy], [[]]).saved
    assert all(each.presence < before / 2 for each in model.predict(decoy, min_score=0)[0].subjects)
    with pytest.raises(BudwoodError, match="None of these pictures has a box"):
        new_model().learn([decoy], [[]])


def test_a_bad_box_loses_nothing(folder):
    images, boxes = boxed(2, skip=12)
    boxes[1][0]["box"] = (500, 0, 600, 50)
    with pytest.raises(DataError, match="image 2: the box 500, 0, 600, 50 lies outside"):
        Model(folder).learn(images, boxes)
    with pytest.raises(DataError, match="`learn`"):
        Model(folder).stream(images, boxes)
    assert Model(folder).learn(images, boxes, skip_bad=True).revision == 2


def test_renaming_and_merging_keep_the_finder(folder):
    model = Model(folder)
    model.rename("brick", "wall")
    assert {box.label for box in finds(model.predict(TEST[0][0]))[0]} == {"wall", "grass"}
    model.rename("wall", "grass", merge=True)
    assert [box.label for box in finds(model.predict(TEST[0][0]))[0]] == ["grass"] * 2
    model.forget(task="yard")
    assert Folder(folder).current().finder is None


@pytest.mark.parametrize("with_sums", [False, True])
def test_a_packed_task_brings_its_finder(taught, new_model, tmp_path, with_sums):
    Model(taught).pack(tmp_path / "yard.task", task="yard", with_sums=with_sums)
    (other := new_model()).add(tmp_path / "yard.task")
    assert other.predict(TEST[0][:2]) == Model(taught).predict(TEST[0][:2])
    if with_sums:
        assert not other.learn(*boxed(12), task="yard").saved


def test_small_subjects_are_sought_in_tiles(new_model):
    small = {"size": (400, 300), "side": 36}
    (model := new_model()).learn(*boxed(8, **small), adapter="head")
    assert model._main_repository.folder.current().finder.files["weights"].arrays()["depths"].all()
    assert model.evaluate(*boxed(3, skip=100, **small)).ap50 > 0.8


def test_a_promise_is_measured_on_what_the_finder_cuts(folder):
    model, (images, boxes) = Model(folder), boxed(12, skip=100)
    assert (
        model.calibrate(
            *only("brick", images, boxes), precision=0.7, confidence=0.6, label="grass"
        ).threshold
        is None
    )
    assert model.calibrate(images, boxes, precision=0.7, confidence=0.6).threshold is not None
    assert any(each.accepted for record in model.predict(images) for each in record.subjects)
    model.learn([scene([])], [[]])
    assert model.info().promises[-1].stale


def test_visits_use_the_finder(taught, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", passing([("grass", 1, 3)], 4, side=36))
    (visit,) = Model(taught).visits(clip)
    assert visit.label == "grass" and (visit.start, visit.end) == pytest.approx((1, 3), abs=0.5)


def test_the_server_gives_subjects(taught, tmp_path):
    from budwood.serve import Settings, create_app

    TEST[0][0].save(file := tmp_path / "a.png")
    with TestClient(
        create_app(taught, Settings("127.0.0.1", 10**6, 4), "cpu"), "http://127.0.0.1"
    ) as client:
        record = client.post("/predict", files={"file": file.read_bytes()}).json()
    expected = Model(taught).predict(file)[0].subjects
    assert (
        [tuple(each["box"]) for each in record["subjects"]] == [each.box for each in expected] != []
    )


def test_the_export_gives_the_same_boxes(taught, tmp_path, quick_tracing):
    Model(taught).export(tmp_path / "out")
    TEST[0][0].save(file := tmp_path / "a.png")
    command = [sys.executable, "-I", tmp_path / "out/example.py", file]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["subjects"]
    expected = Model(taught).predict(file)[0].subjects
    assert [(tuple(each["box"]), each["label"]) for each in found] == [
        (e.box, e.label) for e in expected
    ]
    assert [each["score"] for each in found] == pytest.approx([e.score for e in expected], abs=1e-3)
