"""Kept pictures, and what the order of lessons and forgetting may not change."""

import json
import logging
import random

import numpy as np
import pytest
from pictures import digits, scores, textures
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
        other.add(file)
        assert other.learn(*digits("2", 4), task="digits").kept == 6 * with_pictures


@pytest.mark.parametrize("most_rows", [1000, 300])
def test_kept_pictures_train_an_adapter_for_classes_that_came_alone(
    new_model, monkeypatch, most_rows
):
    monkeypatch.setattr(policy, "MOST_ROWS", most_rows)
    monkeypatch.setattr(policy, "VALIDATED", most_rows // 2)
    monkeypatch.setattr("budwood.experts.update.is_gain", lambda gains: True)
    model, (images, _) = new_model("resnet"), digits("0123456789", 40)
    model.learn(images[::2], ["heads"] * 200, keep=80)
    update = model.learn(images[1::2], ["tails"] * 200, epochs=1)
    assert (update.events[0].adapter, update.kept) == ("sign-rkr", 160)
    assert update.holdout_accuracy < 0.7  # It cannot be judged on what it was trained on.
    assert model.learn(images[:6], ["tails"] * 6).relabelled == 3
    model.learn(*textures(["brick"], 10))
    assert {each.label for each in model.predict(textures(["brick"], 5, skip=10)[0])} == {"brick"}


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
    assert not model.learn(*digits("01", 10)).notes
