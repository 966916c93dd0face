import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import digits, joined, scores, snapshot, textures
from PIL import Image
from tiny_backbones import FAMILIES

from budwood import BackboneError, BudwoodError, DataError, Model, ModelError
from budwood.adapters import ADAPTERS
from budwood.backbones import precision
from budwood.experts.lessons import revising
from budwood.store import Folder

PROBES = digits("0123", 4, skip=100)[0]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_task_is_bit_identical_after_later_tasks_and_a_reload(new_model, adapter, family):
    model = new_model(family)
    model.learn(*digits("012", 10), task="digits", adapter=adapter, epochs=2)
    before = scores(model, PROBES, task="digits")

    model.learn(*textures(count=10), task="textures", adapter=adapter, epochs=2)

    assert [expert.adapter for expert in model.info().experts] == [adapter, adapter]
    for candidate in (model, Model(model.path)):
        assert np.array_equal(scores(candidate, PROBES, task="digits"), before)


@pytest.mark.parametrize("adapter", sorted(set(ADAPTERS) - {"head"}))
def test_an_adapter_changes_the_answers_and_its_seed_repeats_them(new_model, adapter):
    def taught(**options):
        model = new_model()
        model.learn(*digits("012", 10), epochs=30, **options)
        return scores(model, PROBES)

    adapted = taught(adapter=adapter)
    assert np.abs(adapted - taught(adapter="head")).max() > 1e-3
    assert np.array_equal(adapted, taught(adapter=adapter))


@settings(max_examples=6)
@given(order=st.permutations(range(80)), cuts=st.sets(st.integers(1, 79), max_size=3))
def test_any_order_and_split_gives_the_same_head(new_model, order, cuts):
    images, labels = digits("0123", 20)
    at_once, in_parts = new_model(), new_model()
    at_once.learn(images, labels, task="t", adapter="head")
    for rows in np.split(order, sorted(cuts)):
        in_parts.learn(
            [images[r] for r in rows], [labels[r] for r in rows], task="t", adapter="head"
        )
    assert scores(in_parts, PROBES) == pytest.approx(scores(at_once, PROBES), abs=5e-3)


@settings(max_examples=6)
@given(wrong=st.dictionaries(st.integers(0, 449), st.sampled_from("019"), min_size=1, max_size=30))
def test_relabelling_equals_having_learned_the_right_label(new_model, wrong):
    images, labels = digits("012", 150)
    right, corrected = new_model(), new_model()
    right.learn(images, labels, adapter="head")
    mistaken = [wrong.get(row, label) for row, label in enumerate(labels)]
    corrected.learn(images, mistaken, adapter="head")

    update = corrected.learn(images, labels)

    assert (update.images, update.relabelled) == (0, np.sum(np.array(labels) != mistaken))
    assert sorted(corrected.info().classes) == ["0", "1", "2"]
    # Which images are held out depends on their labels, and so a little does the sharpness.
    assert scores(corrected, PROBES) == pytest.approx(scores(right, PROBES), abs=0.02)


def test_only_new_images_are_learned(new_model):
    model = new_model()
    model.learn(*digits("01", 10))
    stored = snapshot(model.path)

    again = model.learn(*digits("01", 10))
    assert (again.revision, again.images, again.already_learned) == (1, 0, 20)
    assert snapshot(model.path) == stored

    more = model.learn(*digits("012", 12), task="expert-1")
    assert (more.images, more.already_learned, more.classes_added) == (16, 20, ["2"])
    assert model.info().classes == ["0", "1", "2"]


def test_hashes_are_appended_to_the_last_page_only(new_model, monkeypatch):
    monkeypatch.setattr(revising, "INDEX_PAGE", 8)
    model = new_model()
    model.learn(*digits("01", 10))
    pages = Folder(model.path).current().contents.experts[0].ledger
    model.learn(*digits("01", 5, skip=10))
    after = Folder(model.path).current().contents.experts[0].ledger
    assert len(after) == 4
    assert [page.sha256 for page in after[:2]] == [page.sha256 for page in pages[:2]]
    assert model.learn(*digits("01", 15)).already_learned == 30


def test_a_task_consults_no_other(new_model):
    model = new_model()
    images, labels = digits("01", 10)
    model.learn(images, labels, task="value")
    update = model.learn(images, ["round" if n == "0" else "thin" for n in labels], task="shape")
    assert (update.images, update.relabelled, update.grew) == (20, 0, True)
    assert model.evaluate(images, labels, task="value").accuracy == 1


def test_one_class_has_nothing_to_compare_with(new_model):
    model = new_model()
    update = model.learn(*digits("7", 1))
    assert update.holdout_accuracy is None
    assert "nothing to compare" in update.notes[-1]
    assert {(p.label, p.score, p.unknown) for p in model.predict(PROBES)} == {("7", 1, False)}


def test_size_alone_does_not_decide(new_model):
    model = new_model("patches", 16)
    update = model.learn(*joined(digits("3", 160), digits("4", 3)))
    assert any("imbalanced" in note for note in update.notes)
    assert model.evaluate(*digits("4", 40, skip=3)).accuracy > 0.9


def test_refit_drops_no_class_silently(new_model):
    model = new_model()
    model.learn(*digits("012", 10))
    with pytest.raises(ModelError, match="would drop '2'"):
        model.learn(*digits("01", 10), refit=True)
    model.learn(*digits("012", 4, skip=50), refit=True, force=True, adapter="rkr", epochs=1)
    assert [(e.adapter, e.images) for e in model.info().experts] == [("rkr", 12)]


def test_mask_rkr_keeps_its_base_when_the_first_task_is_forgotten(new_model):
    model = new_model()
    model.learn(*textures(count=10), task="first", adapter="mask-rkr", epochs=2)
    model.learn(*digits("012", 10), task="second", adapter="mask-rkr", epochs=2)
    before = scores(model, PROBES, task="second")
    model.forget(task="first")
    assert np.array_equal(scores(Model(model.path), PROBES), before)


def test_the_overlap_of_train_and_test_is_reported(new_model, tmp_path):
    for split, part in (("train", digits("01", 5)), ("test", digits("01", 5, skip=4))):
        for number, (image, label) in enumerate(zip(*part, strict=True)):
            (tmp_path / split / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(tmp_path / split / label / f"{number}.png")
    model = new_model()
    assert "holds 2 images of the training split" in " ".join(model.learn(tmp_path).notes)
    assert "Left out 2 images that the model was taught" in " ".join(model.evaluate(tmp_path).notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adapter": "lora"}, "no adapter 'lora'"),
        ({"rank": 0}, "rank must be at least 1"),
        ({"task": " "}, "task name"),
        ({"seed": 2**70}, "seed"),
    ],
)
def test_a_bad_option_makes_no_folder(new_model, options, message):
    model = new_model()
    with pytest.raises(BudwoodError, match=message):
        model.learn(*digits("01", 3), **options)
    assert not model.path.exists()


def test_a_bad_image_leaves_the_model_as_it_was(new_model):
    model = new_model()
    model.learn(*digits("01", 5))
    stored = snapshot(model.path)
    with pytest.raises(DataError, match="image 3"):
        model.learn([*digits("2", 2)[0], b"junk"], ["2"] * 3)
    assert snapshot(model.path) == stored


def test_the_backbone_may_move_but_not_change(new_model, backbones, tmp_path):
    home = shutil.copytree(backbones["vit"], tmp_path / "home")
    model = new_model(home)
    model.learn(*digits("012", 5))
    before = scores(model, PROBES)
    for other in (backbones["dinov2"], "patches"):
        with pytest.raises(BackboneError, match="cannot change"):
            Model(model.path, backbone=other).learn(*digits("3", 5))

    moved = home.rename(tmp_path / "moved")
    assert np.array_equal(scores(Model(model.path, backbone=moved), PROBES), before)
    shutil.copytree(backbones["dinov2"], home)
    with pytest.raises(BackboneError, match="have changed"):
        Model(model.path).predict(PROBES)
    Model(model.path, backbone=moved).learn(*digits("012", 5))
    assert np.array_equal(scores(Model(model.path), PROBES), before)


def test_an_image_corrected_to_another_experts_class_moves_there_if_it_belongs(new_model):
    model, (bricks, _) = new_model(), textures(["brick"], 1)
    zeros, _ = digits("0", 1, skip=10)
    model.learn(*digits("01", 10), task="digits")
    model.learn(*joined(textures(count=10), (zeros, ["brick"])), task="textures")
    update = model.learn(zeros, ["0"])
    assert (update.images, update.relabelled) == (0, 1)
    assert [(len(e.classes), e.images) for e in model.info().experts] == [(2, 21), (3, 30)]
    assert model.learn(zeros, ["0"]).already_learned == 1
    model.learn(bricks, ["0"])
    assert [(len(e.classes), e.images) for e in model.info().experts] == [(2, 21), (4, 30)]


def test_a_correction_goes_to_the_task_whose_class_it_names(new_model):
    model, (images, labels) = new_model(), digits("0123", 5)
    model.learn(images, labels, task="value")
    model.learn(images, [("even", "odd")[int(label) % 2] for label in labels], task="parity")
    values = scores(model, PROBES, task="value")

    update = model.learn(images[:1], ["even" if int(labels[0]) % 2 else "odd"])

    assert [event.expert for event in update.events] == ["parity"]
    assert [expert.images for expert in model.info().experts] == [20, 20]
    assert np.array_equal(scores(model, PROBES, task="value"), values)
    with pytest.raises(DataError, match=r"'value', 'parity'.*--task"):
        model.learn(images[:1], ["neither"])


def test_a_correction_says_what_it_empties(new_model):
    model, (zeros, _) = new_model(), digits("0", 3, skip=20)
    model.learn(*digits("01", 20), task="digits")
    model.learn(zeros, ["ring"] * 3, task="shapes")
    notes = " ".join(model.learn(zeros, ["0"] * 3, force=True).notes)
    assert "removed these classes: 'ring'" in notes
    assert "removed these tasks: 'shapes'" in notes


def test_corrected_images_take_no_more_room(new_model):
    model, (images, labels) = new_model(), digits("01", 150)
    model.learn(images, labels, adapter="head")
    size = model.info().experts[0].learning_bytes
    model.learn(images, [{"0": "1", "1": "0"}[label] for label in labels])
    assert model.info().experts[0].learning_bytes == size


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("has_bfloat16", [False, precision.has_bfloat16(torch.device("cpu"))])
def test_every_adapter_predicts_fast(new_model, adapter, has_bfloat16, monkeypatch):
    model = new_model()
    model.learn(*digits("012", 10), adapter=adapter, epochs=1)
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: has_bfloat16)
    fast, exact = (scores(Model(model.path), PROBES, fast=fast) for fast in (True, False))
    assert np.abs(fast - exact).mean() < 0.05


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@pytest.mark.parametrize("method", ["experts", "dssae"])
def test_a_model_made_on_a_card_answers_alike_on_the_cpu(new_model, method):
    model = new_model(method=method, device="cuda")
    model.stream(*digits("012", 50))
    if method == "experts":
        model.learn(*textures(count=10), task="textures", adapter="sign-rkr", epochs=2)
    exact = scores(model, PROBES, task="expert-1")
    on_cpu = scores(Model(model.path, device="cpu"), PROBES, task="expert-1")
    np.testing.assert_allclose(exact, on_cpu, atol=5e-3)
    assert np.abs(scores(model, PROBES, task="expert-1", fast=True) - exact).mean() < 0.05


def test_a_resnet_trains_on_tiny_images(new_model):
    model = new_model("timm/resnet18.a1_in1k", 16)
    model.learn(*digits("012", 20), adapter="full", epochs=2)
    assert model.evaluate(*digits("012", 20, skip=20)).accuracy > 0.7
