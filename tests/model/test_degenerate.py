"""Few, dark or equal images leave matrices of little but rounding errors."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import digits

from budwood.data import open_labelled


def speck(number, level):
    """One flat colour, but for a pixel that gives it a hash of its own."""
    image = np.full((16, 16), level, np.uint8)
    image.flat[number] ^= 1
    return image


KINDS = {
    "black": [speck(number, 0) for number in range(8)],
    "white": [speck(number, 255) for number in range(8)],
    "equal": [np.zeros((16, 16), np.uint8)] * 8,
    "digits": digits("01", 4)[0],
}


def assert_sound(model, images):
    for prediction in model.predict(images):
        assert math.isclose(sum(each.score for each in prediction.top), 1, abs_tol=1e-4)


@pytest.mark.parametrize("backbone", ["vit", "resnet"])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=3)
@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=8), min_size=2, max_size=3))
def test_any_labels_and_corrections_give_a_sound_model(new_model, backbone, kind, rounds):
    model, images = new_model(backbone, 16), KINDS[kind]
    for labels in rounds:
        if kind == "equal":  # In one lesson, their labels would conflict.
            for label in labels:
                model.stream(images[:1], [label])
        else:
            model.learn(images[: len(labels)], labels)
        assert_sound(model, images)


def test_one_of_four_digits_is_corrected(new_model, benchmark_data):
    rows = iter(open_labelled(benchmark_data / "mnist" / "train.parquet", purpose="learn"))
    images = [next(rows).fetch() for _ in range(4)]
    model = new_model("timm/resnet18.a1_in1k", 64)
    model.learn(images, list("abab"), adapter="head")
    assert model.learn(images[:1], ["b"]).relabelled == 1
    assert [prediction.label for prediction in model.predict(images)] == list("bbab")
