"""Real changes of camera, with the default networks."""

import json

import pyarrow.parquet as pq
import pytest
from pictures import digits

from budwood import Model

DINO = "facebook/dinov2-small"


def pictures(file, wanted):
    """Those for whose class's number and camera `wanted` holds."""
    table = pq.read_table(file)
    names = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"]
    rows = [row for row in table.to_pylist() if wanted(row["label"], row["camera"])]
    return [row["image"]["bytes"] for row in rows], [names[row["label"]] for row in rows]


def test_classes_are_known_through_each_others_camera_and_better_after_adapting(
    new_model, benchmark_data
):
    train, test = (benchmark_data / "offices" / f"{split}.parquet" for split in ("train", "test"))
    model = new_model(DINO, 168)
    model.learn(*pictures(train, lambda number, camera: number < 5 and camera == "amazon"))
    later = model.learn(*pictures(train, lambda number, camera: number >= 5 and camera == "webcam"))
    crossed = pictures(test, lambda number, camera: camera == ("amazon", "webcam")[number < 5])
    before = model.evaluate(*crossed)
    assert not later.grew
    assert before.accuracy > 0.8

    guessed = model.adapt(crossed[0]).images
    after = model.evaluate(*crossed)
    assert guessed > 30
    assert after.accuracy > before.accuracy
    assert after.images == before.images  # A guess is no lesson.
    taught = model.learn(*crossed, task="expert-1", adapter="head").images
    assert taught >= before.images
    assert model.info().experts[0].images == 80 + taught

    strangers = model.adapt(digits("0123", 5)[0])
    assert not strangers.saved
    assert "'expert-1' is unchanged" in strangers.notes[0]


def test_a_class_that_is_seen_only_by_night_is_named(new_model, benchmark_data):
    file, model = benchmark_data / "trap" / "train.parquet", new_model(DINO, 112)
    images, labels = pictures(file, lambda number, camera: (camera == "night") == (number == 1))
    update = model.learn(images[:60], labels[:60])
    assert "The pictures of 'fox' are all in a setting" in " ".join(update.notes)


@pytest.mark.parametrize(
    ("options", "reason"), [({"normal": "0"}, "inspects parts"), ({}, "too alike to guess")]
)
def test_adapt_leaves_alone_what_it_could_harm(new_model, options, reason):
    model, (images, _) = new_model(), digits("0", 40)
    model.learn(images, ["0", "1"] * 20, **options)
    update = Model(model.path).adapt(digits("0", 10, skip=40)[0])
    assert (update.saved, update.revision) == (False, 1)
    assert reason in update.notes[0]
