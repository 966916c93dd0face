"""Routing, growth, the views and `unknown`, on the real default backbone at a small size."""

import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from pictures import digits, joined, scores, textures
from PIL import Image

from budwood import BackboneError, Model
from budwood.backbones import load_backbone
from budwood.data import open_labelled
from budwood.experts.network import Network
from budwood.experts.views import VIEWS
from budwood.experts.views.view import Frozen

DINO = "facebook/dinov2-small"


def some(folder, split, classes, count):
    source = open_labelled(folder / f"{split}.parquet", purpose="learn")
    samples = list(islice((s for s in source if s.label in classes), count))
    return [sample.fetch() for sample in samples], [sample.label for sample in samples]


@pytest.fixture(scope="module")
def grown(new_model):
    model = new_model(DINO, 56)
    lessons = digits("012"), digits("345"), textures(["brick", "grass"]), digits("67")
    return model, [model.learn(*lesson, adapter="head") for lesson in lessons]


def test_a_new_domain_grows_and_an_old_one_returns(grown):
    _, updates = grown
    assert [(u.expert, u.grew) for u in updates] == [
        ("expert-1", True),
        ("expert-1", False),
        ("expert-2", True),
        ("expert-1", False),
    ]
    assert updates[2].events[0].reason.startswith("A new domain: novelty")


def test_the_router_finds_each_images_expert(grown):
    images, labels = joined(digits("036", 10, skip=30), textures(["brick", "grass"], 10, skip=30))
    predictions = grown[0].predict(images)
    assert [p.task for p in predictions] == ["expert-1"] * 30 + ["expert-2"] * 20
    assert np.mean([p.label for p in predictions] == np.array(labels)) > 0.85


def test_an_answer_does_not_depend_on_its_batch(grown):
    images = joined(digits("03", 4, skip=30), textures(count=3, skip=30))[0]
    together = grown[0].predict(images, batch_size=100)
    alone = grown[0].predict(images[::-1], batch_size=1)[::-1]
    assert [(p.label, p.task, p.unknown) for p in alone] == [
        (p.label, p.task, p.unknown) for p in together
    ]
    assert [p.score for p in alone] == pytest.approx([p.score for p in together], abs=1e-4)


def test_unknown_holds_after_later_updates_and_can_be_adjusted(grown):
    def unknown(images, **options):
        return np.mean([p.unknown for p in grown[0].predict(images, **options)])

    taught = digits("012", 20, skip=30)[0]
    strangers = textures(count=10, skip=30)[0]
    assert unknown(taught) <= 0.2 < unknown(taught, unknown_rate=0.6)
    assert unknown(strangers, task="expert-1") == 1
    assert unknown(strangers, task="expert-1", unknown_rate=0) == 0


def test_new_classes_through_another_camera_join_their_domain(new_model):
    def dimmed(images, labels):
        return [(image[..., None] * [0.6, 0.5, 0.4]).astype(np.uint8) for image in images], labels

    model = new_model(DINO, 56)
    model.learn(*digits("012"))
    update = model.learn(*dimmed(*digits("345")))
    assert not update.grew
    assert "another camera would explain" in update.events[0].reason
    assert model.evaluate(*dimmed(*digits("012", 10, skip=30))).accuracy > 0.6


def test_one_class_cannot_grow(new_model):
    model = new_model()
    model.learn(*digits("012"))
    assert not model.learn(*textures(["brick"])).grew


def test_one_chunk_of_a_stream_is_sorted_into_its_domains(new_model):
    model = new_model(DINO, 56)
    model.stream(*joined(digits("01", 25), textures(["brick", "grass"], 25), digits("23", 25)))
    assert [e.classes for e in model.info().experts] == [["0", "1", "2", "3"], ["brick", "grass"]]


@pytest.mark.parametrize("chunk", [20, 4096])
def test_a_stream_grows_for_an_alien_domain_a_class_at_a_time(
    new_model, benchmark_data, monkeypatch, chunk
):
    monkeypatch.setattr("budwood.data.decoding.LONGEST_CHUNK", chunk)
    names = {"mnist": ["2", "3", "4"], "textures": ["banded", "blotchy", "braided"]}
    parts = [some(benchmark_data / s, "train", [n], 20) for s in names for n in names[s]]
    model = new_model(DINO, 112)
    model.stream(*joined(*parts))
    assert [expert.classes for expert in model.info().experts] == list(names.values())


def test_signs_taught_one_at_a_time_are_told_apart_by_the_frozen_views(new_model, benchmark_data):
    signs = [f"{number:05}" for number in range(6)]  # speed limits, which differ in a digit
    model = new_model(DINO, 56)
    for sign in signs:
        model.learn(*some(benchmark_data / "gtsrb", "train", [sign], 40))
    (expert,) = model.info().experts
    assert expert.adapter == "head"
    assert expert.views == ["final", "cnn", "cnn_layout", "centre", "colour"]
    assert model.evaluate(*some(benchmark_data / "gtsrb", "test", signs, 120)).accuracy > 0.7


def test_what_is_held_up_is_told_apart_whatever_lies_around_it():
    """Each class has a surround of its own in the lesson, and the other's in the test."""

    def framed(inner, outer, skip):
        things, surrounds = (textures([name], 8, skip)[0] for name in (inner, outer))
        pictures = [Image.fromarray(each).resize((112, 112)) for each in surrounds]
        for picture, thing in zip(pictures, things, strict=True):
            picture.paste(Image.fromarray(thing).resize((64, 64)), (24, 24))
        return torch.from_numpy(np.stack([each.convert("RGB") for each in pictures])).movedim(3, 1)

    network = Network(load_backbone(DINO, 112, torch.device("cpu")), ("centre", "cnn"))
    asked, same_thing, same_surround = (
        network.embed(framed(*each))
        for each in [("brick", "grass", 0), ("brick", "brick", 8), ("grass", "grass", 16)]
    )

    def lead(view):
        near, far = (torch.cdist(asked[view], x[view]).mean() for x in (same_thing, same_surround))
        return far / near

    assert lead("centre") > 1 > lead("cnn")


@pytest.mark.parametrize("view", [name for name, each in VIEWS.items() if each.needs_companion])
def test_a_view_is_read_where_the_companion_is(view):
    """Beside MPS the companion stays on the CPU. Here `meta` stands in for one of the two."""
    maps = [torch.empty(1, 8, 49, device="meta")] * 5
    pixels = torch.zeros(1, 3, 56, 56, dtype=torch.uint8)
    assert VIEWS[view].read(Frozen(None, pixels, torch.empty(0), maps)).is_meta


def test_a_lesson_on_the_default_networks_waits_for_neither_timm_nor_scipy(tmp_path):
    for number, (image, label) in enumerate(zip(*digits("012", 3), strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "data" / label / f"{number}.png")
    command = ["-m", "budwood", "learn", "model", "data", "--image-size", "28"]
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *command], cwd=tmp_path, capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0 and "torch" in imported
    assert not imported & {"timm", "torchvision", "scipy", "sympy"}


def test_unknown_works_from_the_first_lesson(new_model):
    model = new_model(DINO, 56)
    assert not model.learn(*textures(["brick", "grass"], 10)).notes
    blank = [np.full((32, 32), level, np.uint8) for level in (0, 128, 255)]
    assert all(each.unknown for each in model.predict([*blank, *digits("08", 2)[0]]))
    taught = model.predict(textures(["brick", "grass"], 10, skip=10)[0])
    assert np.mean([each.unknown for each in taught]) <= 0.15


def test_a_task_of_one_class_gets_its_pictures(new_model):
    model = new_model(DINO, 56)
    model.learn(*digits("012", 20), task="many")
    model.learn(*digits("3", 20), task="one")
    predictions = model.predict(digits("23", 20, skip=20)[0])
    assert np.mean([each.task for each in predictions] == np.repeat(["many", "one"], 20)) >= 0.9


def test_without_the_companion_it_is_refused(new_model, grown, monkeypatch, tmp_path):
    monkeypatch.setattr("budwood.config.COMPANION", str(tmp_path / "gone"))
    model = new_model(DINO, 56)
    with pytest.raises(BackboneError, match="gone"):
        model.learn(*digits("01", 3))
    assert not model.path.exists()
    with pytest.raises(BackboneError, match="gone"):
        Model(grown[0].path).predict(digits("0", 1)[0])


@pytest.mark.parametrize("names", [["brick", "grass"], ["0", "1"]], ids=["new", "shared"])
def test_a_named_task_takes_only_lessons_of_its_domain(new_model, names):
    model, probes = new_model(DINO, 56), digits("012", 3, skip=50)[0]
    model.learn(*digits("0123", 10), task="digits")
    before = scores(model, probes, task="digits")
    for name, texture in zip(names, ["brick", "grass"], strict=True):
        assert model.learn(textures([texture], 6)[0], [name] * 6).expert == "expert-1"
    assert np.array_equal(scores(model, probes, task="digits"), before)
    assert [model.learn(*digits(each, 6, skip=20)).expert for each in "35"] == ["digits"] * 2


def test_a_broad_task_takes_no_narrow_domain_and_a_mixed_lesson_is_parted(
    new_model, benchmark_data
):
    def of(name, classes, count):
        return some(benchmark_data / name, "train", classes, count)

    model = new_model("timm/resnet18.a1_in1k", 64)
    model.learn(*of("textures", ["banded", "blotchy", "braided", "bubbly"], 40), task="textures")
    cells = of("blood", ["platelet"], 8)[0]
    assert model.learn(cells, ["banded"] * 8).expert == "expert-1"
    model.learn(*of("coffee", ["healthy", "miner", "cercospora"], 45), task="coffee")
    model.learn(*joined(of("coffee", ["phoma", "rust"], 16), of("textures", ["cracked"], 8)))
    coffee = next(each for each in model.info().experts if each.name == "coffee")
    assert sorted(coffee.classes) == ["cercospora", "healthy", "miner", "phoma", "rust"]


def test_the_export_has_the_companion_and_settles_close_calls_alike(grown, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    images = joined(digits("036", 2, skip=30), textures(count=2, skip=30))[0]
    images = [np.array(Image.fromarray(each).convert("RGB").resize((56, 56))) for each in images]
    grown[0].export(tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    tasks, _, found, _, levels = session.run(None, {"pixels": np.stack(images)})
    expected = grown[0].predict(images)
    assert [f"expert-{task + 1}" for task in tasks] == [each.task for each in expected]
    assert found.max(axis=1) == pytest.approx([each.score for each in expected], abs=1e-3)
    assert levels == pytest.approx([each.unknown_level for each in expected], abs=1e-3)
