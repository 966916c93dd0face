"""Format 1 is a promise: it reads as it always did."""

import format_one
import numpy as np
import pytest
import torch
from forgery import fields_of, tensors_of
from format_one import ADAPTERS, SIZE, image
from safetensors.torch import load_file

from budwood import Model
from budwood.data import Preprocessing
from budwood.model import repository_of
from budwood.model.methods import dssae

# For images 5, 6 and 7 in turn: the score of red, and the unknown level. Never update these.
ANSWERS = {
    "head": [0.7536, 0.6499, 0.6387, 0.6795, 0.6861, 0.669],
    "full": [0.5489, 0.5292, 0.5822, 0.4961, 0.5324, 0.5052],
    "rkr": [0.4795, 0.6311, 0.3463, 0.509, 0.444, 0.5744],
    "piggyback": [0.3291, 0.4626, 0.2941, 0.4309, 0.372, 0.4915],
    "mask-rkr": [0.4599, 0.5535, 0.3176, 0.519, 0.3827, 0.5532],
    "sign-rkr": [0.6678, 0.6728, 0.5165, 0.581, 0.6673, 0.6532],
    "patches": [0.7709, 0.9887, 0.82, 0.9792, 0.7297, 0.9981],
    "dssae": [0.5684, 0.9922, 0.5595, 0.9, 0.5689, 0.9744],
    "dscnne": [0.5206, 0.9918, 0.5202, 0.8961, 0.5204, 0.9727],
}
CONFIGURATION = "f79f3bec3a298ec4ba657721071517ff879d1a2527930fc18befc2aaf6b20b71"
LABELS = ["red"] * 3 + ["blue"] * 2


def taught(size=SIZE):
    return [image(number, size) for number in range(5)], LABELS


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return format_one.write_backbone(tmp_path_factory.mktemp("frozen") / "backbone")


@pytest.fixture
def frozen(backbone, tmp_path):
    format_one.write_experts(folder := tmp_path / "frozen", backbone)
    return folder


def assert_answers(model, expected, task=None):
    manifest, method = repository_of(model).read()
    pixels = torch.tensor(np.stack([image(number, manifest.image_size) for number in (5, 6, 7)]))
    answers = method.answer(pixels.permute(0, 3, 1, 2), task)
    assert {tuple(answer.classes) for answer in answers} == {("red", "blue")}
    found = [
        x for answer in answers for x in (float(answer.probabilities[0]), answer.unknown_level)
    ]
    assert found == pytest.approx(ANSWERS[expected], abs=3e-4)


def outline(folder, value):
    """A manifest with types in place of values, and its files' tensors in place of their hashes."""
    if isinstance(value, dict) and value.keys() == {"sha256", "size"}:
        return {name: (t.dtype, t.dim()) for name, t in tensors_of(folder, value).items()}
    if isinstance(value, dict):
        return {key: outline(folder, item) for key, item in value.items()}
    return [outline(folder, item) for item in value] if isinstance(value, list) else type(value)


def test_a_frozen_model_gives_its_known_answers(frozen, backbone):
    model = Model(frozen)
    info = model.info()
    assert (info.format, info.revision, info.backbone) == (1, 1, backbone["name"])
    assert [(e.name, e.classes, e.images) for e in info.experts] == [
        (adapter, ["red", "blue"], 5) for adapter in ADAPTERS
    ]
    for adapter in ADAPTERS:
        assert_answers(model, adapter, task=adapter)
    assert [p.task for p in model.predict([image(0), image(1)])] == ["mask-rkr", "piggyback"]


def test_a_frozen_model_learns_on(frozen):
    model, (images, labels) = Model(frozen), taught()
    for task in ("head", "sign-rkr"):
        update = model.learn([*images, image(8)], [*labels, "green"], task=task, epochs=1)
        assert (update.images, update.already_learned, update.relabelled) == (1, 5, 0)
    expert = fields_of(frozen)["contents"]["experts"][0]
    assert expert["classes"] == {"red": 3, "blue": 2, "green": 1}
    assert [model.undo(), model.undo()] == [2, 1]
    assert_answers(model, "head", task="head")


def test_a_scatter_is_its_upper_triangle_row_by_row(frozen):
    sums = repository_of(Model(frozen)).read().method.ensemble.experts["head"].folded()["final"]
    assert torch.equal(sums.scatter, format_one.scatter(format_one.WIDTH))


def test_learning_upgrades_an_expert_and_a_refit_gives_it_the_views(frozen):
    def views():
        return {
            expert.name: expert.views for expert in model.info().experts if len(expert.views) > 1
        }

    model, (images, labels) = Model(frozen), taught()
    model.learn([image(8)], ["green"], task="rkr")
    experts = fields_of(frozen)["contents"]["experts"]
    assert ([each["name"] for each in experts if not each["format_one"]], views()) == (["rkr"], {})
    assert_answers(model, "head", task="head")
    model.learn(images, labels, task="head", refit=True)
    assert views() == {"head": ["final", "layout", "colour"]}
    assert [each.label for each in model.predict(images, task="head")] == labels


def test_a_new_model_names_its_backbone_as_the_frozen_one_does(backbone, tmp_path):
    Model(tmp_path, backbone=backbone["name"], image_size=SIZE).learn(*taught())
    fields = fields_of(tmp_path)
    assert fields["backbone"].pop("configuration") == CONFIGURATION
    assert fields["backbone"].pop("commit") is None
    assert fields["preprocessing"] == Preprocessing(SIZE).version
    assert (fields["format"], fields["backbone"]) == (3, backbone)


def test_frozen_patch_filters_give_their_known_answers(tmp_path):
    format_one.write_patches(tmp_path)
    assert_answers(Model(tmp_path), "patches")


def test_a_frozen_task_file_is_added_and_packed_alike(backbone, tmp_path):
    format_one.write_task_file(frozen := tmp_path / "frozen", backbone)
    model = Model(tmp_path / "model")
    model.add(frozen)
    assert_answers(model, "mask-rkr")
    model.pack(new := tmp_path / "new", task="mask-rkr", with_sums=True)
    torch.testing.assert_close(load_file(new), load_file(frozen), atol=0, rtol=0)


@pytest.mark.parametrize("method", ["dssae", "dscnne"])
def test_a_frozen_ensemble_answers_and_streams_on_as_a_new_one_is_written(
    method, tmp_path, monkeypatch
):
    format_one.write_dssae(frozen := tmp_path / "frozen", method)
    expected = outline(frozen, fields_of(frozen))
    assert_answers(Model(frozen), method)
    assert Model(frozen).stream([image(8, 8)], ["green"]).classes_added == ["green"]

    monkeypatch.setattr(dssae, "BUFFER", 20)
    Model(new := tmp_path / "new", method=method).stream(*taught(8))
    found = outline(new, fields_of(new))
    (ours,), (theirs,) = (each["contents"].pop("experts") for each in (found, expected))
    assert {key: ours[key] for key in theirs} == theirs
    assert found["contents"] == expected["contents"] | {"keep": int}
    assert found["bookmark"] == expected["bookmark"]
