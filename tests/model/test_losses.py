"""Nothing that was taught or observed is lost without a word."""

import subprocess
import sys

import numpy as np
import pytest
from pictures import digits, joined, parts, snapshot, textures

from budwood import DataError, Model, ModelError
from budwood.store import Folder


@pytest.mark.parametrize(
    "lesson",
    [digits("012", 1), joined(digits("0", 60), digits("12", 1))],
    ids=["one each", "one large class"],
)
def test_a_refit_that_drops_most_needs_force(new_model, lesson):
    model = new_model()
    model.learn(*digits("012", 20), adapter="head")
    stored = snapshot(model.path)
    with pytest.raises(DataError, match=r"of its 60 images.*--force"):
        model.learn(*lesson, refit=True)
    assert snapshot(model.path) == stored
    model.learn(*lesson, refit=True, force=True)
    assert model.info().experts[0].images == len(lesson[0])


@pytest.mark.parametrize("verb", ["learn", "stream"])
def test_known_pictures_under_another_tasks_class_do_not_empty_their_own(new_model, verb):
    model, (images, _) = new_model(), textures(count=5)
    model.learn(*digits("01", 10), task="digits")
    model.learn(*textures(count=5), task="textures")
    with pytest.raises(DataError, match="takes away 15 of its 15 images"):
        getattr(model, verb)(images, ["0"] * 15)
    assert model.info().revision == 2


def test_one_label_for_every_known_picture_needs_force(new_model):
    model, (images, labels) = new_model(), digits("01234", 3)
    model.learn(images, labels)
    with pytest.raises(DataError, match=r"1 of its 5 classes.*--force"):
        model.learn(images, ["train"] * 15)


def test_observed_images_outlive_a_normal_class_that_is_refused(new_model):
    model, (bricks, labels) = new_model(), textures(["brick"], 4)
    model.learn(*parts(20), normal="good", task="parts")
    model.observe(bricks, labels, normal="brick", task="parts")
    with pytest.raises(DataError, match="normal class"):
        model.flush()
    assert [(each.normal, each.images) for each in model.info().experts] == [("good", 24)]


def test_a_second_product_leaves_the_first_its_good_class(new_model):
    model, (bricks, _) = new_model(), textures(["brick"], 20)
    model.learn(*parts(20), normal="good")
    with pytest.raises(DataError, match=r"normal class of 'expert-1' is 'good'.*--force"):
        model.learn(bricks, ["sound"] * 20, normal="sound", task="expert-1")
    model.learn(bricks, ["sound"] * 20, normal="sound")
    assert [expert.normal for expert in model.info().experts] == ["good", "sound"]


def test_the_good_class_is_not_merged_away(new_model):
    model = new_model()
    model.learn(*joined(parts(20), parts(4, 20, "spot")), normal="good")
    with pytest.raises(ModelError, match="merge 'spot' into 'good'"):
        model.rename("good", "spot", merge=True)


def test_classes_of_two_tasks_are_not_called_merged(new_model):
    model = new_model()
    model.learn(*digits("01", 3), task="digits")
    model.learn(*textures(count=3), task="textures")
    with pytest.raises(ModelError, match="cannot be merged"):
        model.rename("brick", "0", merge=True)


def test_observed_images_are_saved_when_the_program_ends(new_model, backbones):
    path = new_model().path
    program = (
        "import sys, numpy, budwood\n"
        "images = list(numpy.random.default_rng(0).integers(256, size=(4, 8, 8), dtype='uint8'))\n"
        "budwood.Model(sys.argv[1], backbone=sys.argv[2], image_size=32).observe(images, [*'aabb'])"
    )
    subprocess.run([sys.executable, "-c", program, path, backbones["vit"]], check=True)
    assert Model(path).info().experts[0].images == 4


def test_one_ambiguous_label_costs_no_other_observed_image(new_model):
    model, (images, labels) = new_model(), digits("01", 3)
    model.learn(images, labels, task="first")
    model.learn(images, labels, task="second")
    model.observe(*joined(digits("0", 5, skip=3), (images[:1], ["another"]), digits("1", 5, 3)))
    with pytest.raises(DataError, match="--task"):
        model.flush()
    assert sum(expert.images for expert in model.info().experts) == 22


def test_a_save_that_fails_in_mid_call_loses_no_image(new_model, monkeypatch):
    def full(*arguments, **options):
        raise ModelError("No space left.")

    model = new_model()
    monkeypatch.setattr("budwood.data.decoding.LONGEST_CHUNK", 10)
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "commit", full)
        with pytest.raises(ModelError, match="No space"):
            model.observe(*digits("01", 12))
    assert sum(expert.images for expert in model.info().experts) == 24


def test_a_later_observation_corrects_an_earlier_one(new_model):
    model, (images, labels) = new_model(), digits("01", 3)
    model.observe(images, ["1", *labels[1:]])
    model.observe(images[:1], ["0"])
    assert (model.flush().images, model.learn(images, labels).already_learned) == (6, 6)


@pytest.mark.parametrize("verb", ["learn", "stream", "observe"])
def test_a_lesson_that_the_range_would_clip_is_refused_until_it_is_widened(new_model, verb):
    def deep(classes, gain):
        images, labels = digits(classes, 4)
        return [image.astype(np.uint16) * gain for image in images], labels

    model = new_model()
    model.learn(*deep("01", 2))
    with pytest.raises(DataError, match="--range"):
        getattr(model, verb)(*deep("23", 200))
    getattr(model, verb)(*deep("23", 200), range=(0, 65535))
    assert (model.info().range, len(model.info().classes)) == ((0, 65535), 4)
