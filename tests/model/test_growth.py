"""Routing, growth, rehearsal and `unknown`, on the real default backbone at a small size."""

from functools import partial
from itertools import islice

import numpy as np
import pytest
from pictures import digits, joined, scores, textures

from budwood.data import open_labelled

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


def test_a_far_domain_in_steps_beats_a_frozen_adapter(new_model, benchmark_data):
    signs = [f"{number:05}" for number in range(8)]  # speed limits, which differ in a digit
    gtsrb = partial(some, benchmark_data / "gtsrb")
    accuracies = {}
    for later in (None, "head"):  # naming `head` leaves the adapter as it is
        model = new_model(DINO, 56)
        model.learn(*digits("01", 5), task="other")
        before = scores(model, digits("01", 3, skip=5)[0], task="other")
        model.learn(*gtsrb("train", signs[:3], 150), task="signs", adapter="sign-rkr")
        model.learn(*gtsrb("train", signs[3:], 300), task="signs", adapter=later)
        accuracies[later] = model.evaluate(*gtsrb("test", signs, 300), task="signs").accuracy
        assert np.array_equal(scores(model, digits("01", 3, skip=5)[0], task="other"), before)
    assert accuracies[None] > accuracies["head"] + 0.03


def test_photographs_in_steps_leave_the_adapter_alone(new_model, benchmark_data):
    folder = benchmark_data / "cifar100"
    classes = sorted({s.label for s in open_labelled(folder / "test.parquet", purpose="learn")})
    model = new_model(DINO, 56)
    model.learn(*some(folder, "train", classes[:10], 100), task="t", adapter="sign-rkr", epochs=1)
    strays = (some(folder, "test", [name], 1) for name in classes[:10])  # too few to protect them
    update = model.learn(*joined(some(folder, "train", classes[10:20], 150), *strays), task="t")
    assert update.holdout_accuracy < 0.9  # so there was room to gain
    assert "vary too much to rehearse" in update.events[0].reason
    assert "Training its adapter further" not in update.events[0].reason
