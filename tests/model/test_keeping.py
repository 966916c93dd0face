"""Kept pictures, and what the order of lessons and forgetting may not change."""

import json
import logging
import random

import numpy as np
import pytest
from pictures import digits, joined, scores, textures
from safetensors.numpy import load_file

from budwood import BudwoodError, Model, ModelError
from budwood.experts import policy

PROBES = digits("0123", 3, skip=150)[0]


def pictures_on_disk(model):
    return sum("jpeg" in load_file(path) for path in (model.path / "tensors").iterdir())


def test_nothing_is_kept_unless_asked(new_model):
    model = new_model()
    assert (model.learn(*digits("01", 5)).kept, pictures_on_disk(model)) == (0, 0)


def test_the_model_remembers_how_many_to_keep(new_model):
    model = new_model()
    assert model.learn(*digits("01", 5), keep=3).kept == 6
    assert Model(model.path).stream(*digits("2", 2)).kept == 8
    info = model.info()
    assert (info.keep, info.experts[0].kept) == (3, 8)


def test_pictures_of_learned_images_can_be_kept_later(new_model):
    model = new_model()
    model.learn(*digits("01", 5))
    update = model.learn(*digits("01", 5), keep=4)
    assert (update.images, update.saved, update.kept) == (0, True, 8)
    assert not model.learn(*digits("01", 5), keep=4).saved


def test_a_stream_that_is_run_again_can_keep_them_too(new_model):
    model = new_model()
    model.stream(*digits("01", 5))
    update = model.stream(*digits("01", 5), keep=4)
    assert (update.images, update.already_learned, update.kept) == (0, 10, 8)
    assert model.stream(*digits("01", 5), normal="0").saved
    assert model.info().experts[0].normal == "0"


def test_a_merged_class_keeps_no_more_than_another(new_model):
    model = new_model()
    model.learn(*digits("012", 5), keep=3)
    model.rename("2", "1", merge=True)
    assert model.info().experts[0].kept == 6


def test_a_damaged_revision_shelters_no_picture(new_model):
    model = new_model()
    for name in "0123":
        model.learn(*digits(name, 2), keep=2)
    (model.path / "revisions/2.json").write_text("{")
    model.forget("0")
    assert pictures_on_disk(model) == 6


@pytest.mark.parametrize("drop", ["class", "task", "all"])
def test_dropped_pictures_leave_every_revision(new_model, drop):
    model = new_model()
    for lesson in (digits("0", 2), digits("1", 4), digits("0", 6, skip=2)):
        model.learn(*lesson, task="digits", keep=3)
    model.learn(*textures(count=1), task="textures")
    if drop == "all":
        model.learn(*digits("1", 1), task="digits", keep=0)
    else:
        model.forget("0" if drop == "class" else None, task="digits")
    assert pictures_on_disk(model) == {"class": 6, "task": 3, "all": 0}[drop]
    model.undo()
    assert model.info(verify=True).classes[:2] == ["0", "1"]
    assert model.learn(*digits("0", 1, skip=9), task="digits").images == 1


def test_a_task_file_has_the_pictures_only_if_asked(new_model, tmp_path):
    model = new_model()
    model.learn(*digits("01", 4), task="digits", keep=2)
    for with_pictures in (False, True):
        model.pack(
            file := tmp_path / "task", task="digits", with_sums=True, with_pictures=with_pictures
        )
        assert (b"JFIF" in file.read_bytes()) == with_pictures
        other = new_model()
        other.add(file, keep=2 * with_pictures)
        assert other.learn(*digits("2", 4), task="digits").kept == 6 * with_pictures


@pytest.mark.parametrize("most_rows", [1000, 300])
def test_kept_pictures_train_an_adapter_for_classes_that_came_alone(
    new_model, monkeypatch, most_rows
):
    monkeypatch.setattr(policy, "MOST_ROWS", most_rows)
    monkeypatch.setattr(policy, "VALIDATED", most_rows // 2)
    monkeypatch.setattr("budwood.experts.lessons.update.is_gain", lambda gains: True)
    model, (images, _) = new_model("resnet"), digits("0123456789", 40)
    model.learn(images[::2], ["heads"] * 200, keep=80)
    update = model.learn(images[1::2], ["tails"] * 200, epochs=1)
    assert (update.events[0].adapter, update.kept) == ("sign-rkr", 160)
    assert update.holdout_accuracy < 0.7  # It cannot be judged on what it was trained on.
    assert model.learn(images[:6], ["tails"] * 6).relabelled == 3
    model.learn(*textures(["brick"], 10))
    assert {each.label for each in model.predict(textures(["brick"], 5, skip=10)[0])} == {"brick"}


def test_images_from_before_the_adapter_can_be_corrected(new_model, monkeypatch, caplog):
    monkeypatch.setattr(policy, "FEWEST_TO_TRAIN", 20)
    monkeypatch.setattr(policy, "ROOM_TO_GAIN", -1)
    monkeypatch.setattr("budwood.experts.lessons.update.is_gain", lambda gains: True)
    model, (bricks, _) = new_model("resnet"), textures(["brick"], 6)
    model.learn(*joined(digits("0", 6), (bricks, ["0"] * 6)), task="t")
    lesson = digits("01", 12, skip=6)
    assert model.learn(*lesson, task="t", epochs=1).events[0].adapter == "sign-rkr"
    assert model.learn(bricks, ["brick"] * 6, task="t").relabelled == 6
    images, labels = joined(digits("01", 4, skip=30), textures(["brick"], 4, skip=6))
    assert [each.label for each in model.predict(images)] == labels
    assert not caplog.text
    model.forget(images=lesson[0][:12])
    assert "No image of '0' is left that has been run under the adapter" in caplog.text


def test_known_images_that_come_again_join_a_trial(new_model, monkeypatch):
    monkeypatch.setattr(policy, "FEWEST_TO_TRAIN", 20)
    monkeypatch.setattr(policy, "ROOM_TO_GAIN", -1)
    model = new_model("resnet")
    model.learn(*digits("0", 12), task="t")
    (decision,) = model.learn(*digits("01", 12), task="t", keep=12, epochs=1).events
    assert "adapter took" in decision.reason


def test_bad_requests_are_refused(new_model):
    with pytest.raises(BudwoodError, match="0 or more"):
        new_model().learn(*digits("01", 2), keep=-1)
    with pytest.raises(ModelError, match="Leave out --keep"):
        new_model(None, method="dssae").stream(*digits("01", 2), keep=1)


def test_fifty_classes_in_any_order_agree_with_one_update(new_model):
    images, _ = digits("0123456789", 20)
    labels = [f"{row // 4:02}" for row in range(200)]
    at_once, stepwise = new_model(), new_model()
    whole = at_once.learn(images, labels, adapter="head")
    for start in random.Random(0).sample(range(0, 200, 4), 50):
        last = stepwise.learn(images[start : start + 4], labels[start : start + 4])
    np.testing.assert_allclose(scores(stepwise, PROBES), scores(at_once, PROBES), atol=5e-3)
    assert last.holdout_per_class == whole.holdout_per_class


def test_forgetting_leaves_no_scar(new_model):
    model = new_model()
    model.learn(*digits("0123", 8), task="t")
    before = scores(model, PROBES)
    model.learn(digits("0123456789", 10, skip=8)[0], ["misc"] * 100, task="t", adapter="head")
    model.forget("misc")
    np.testing.assert_allclose(scores(model, PROBES), before, atol=1e-5)


def test_forgetting_folded_images_is_warned_of(new_model, monkeypatch, caplog):
    monkeypatch.setattr(policy, "MOST_ROWS", 20)
    monkeypatch.setattr(policy, "VALIDATED", 9)
    model = new_model()
    model.learn(*digits("012", 10))
    with caplog.at_level(logging.WARNING, "budwood"):
        model.forget("2")
    assert "Images of '2' are folded" in caplog.text


def test_a_new_class_leaves_the_folded_sums_as_they_are(new_model, monkeypatch):
    def folded():
        manifest = json.loads((model.path / "manifest.json").read_text())
        return manifest["contents"]["experts"][0]["learning"]["folded"]

    monkeypatch.setattr(policy, "MOST_ROWS", 20)
    monkeypatch.setattr(policy, "VALIDATED", 9)
    model = new_model()
    model.learn(*digits("012", 10))
    before = folded()
    model.learn(*digits("3", 5))
    assert folded() == before


def test_it_says_when_unknown_is_off(new_model, caplog):
    model = new_model()
    assert "`unknown` is off for 'expert-1'" in model.learn(*digits("01", 2)).notes[0]
    with caplog.at_level(logging.INFO, "budwood"):
        assert {each.unknown_level for each in model.predict(PROBES)} == {0}
    assert "`unknown` is off" in caplog.text
    assert "`unknown` is off" in model.evaluate(*digits("01", 2, skip=50)).notes[0]
    assert not model.learn(*digits("01", 10)).notes
