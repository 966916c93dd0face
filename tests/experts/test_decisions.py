"""Keeping or dropping an adapter, and novelty."""

import numpy as np
import pytest
import torch
from pictures import digits, scores, textures
from tiny_backbones import save_tiny_backbone

from budwood import Model
from budwood.experts.heads.validation import is_gain
from budwood.experts.memory.rows import Rows
from budwood.experts.routing.novelty import novelty

PROBES = digits("0123", 2, skip=150)[0]


@pytest.fixture
def new_model(tmp_path):
    backbone = save_tiny_backbone("resnet", tmp_path / "backbone")
    return lambda name: Model(tmp_path / name, backbone=backbone, image_size=32)


def test_a_first_adapter_that_wins_is_kept(tmp_path):
    """Whether two digits add up to an odd number is more than a linear head can tell."""
    images, labels = digits("0123", 100)
    pairs = list(enumerate(np.random.default_rng(0).permutation(len(images))))
    data = (
        [np.hstack([images[a], images[b]]).repeat(2, axis=0) for a, b in pairs],
        [["even", "odd"][(int(labels[a]) + int(labels[b])) % 2] for a, b in pairs],
    )
    tried, plain = (Model(tmp_path / name, image_size=28) for name in ("tried", "plain"))
    (decision,) = tried.learn(*data, epochs=12).events
    assert (decision.adapter, "so it was kept" in decision.reason) == ("sign-rkr", True)
    assert decision.holdout_accuracy > plain.learn(*data, adapter="head").holdout_accuracy


def test_an_adapter_that_gains_nothing_is_mostly_dropped_and_leaves_no_trace(new_model):
    """Nothing in the images tells heads from tails, but luck passes one trial in twenty."""
    (images, _), dropped = digits("0123", 32), 0
    for seed in range(5):
        labels = np.random.default_rng(seed).permutation(["heads", "tails"] * 64).tolist()
        tried, plain = new_model(f"tried-{seed}"), new_model(f"plain-{seed}")
        (decision,) = tried.learn(images, labels, epochs=1).events
        if "so it was dropped" in decision.reason:
            plain.learn(images, labels, adapter="head")
            assert (scores(tried, PROBES) == scores(plain, PROBES)).all()
            dropped += 1
    assert dropped >= 4


def test_an_adapter_is_tried_again_only_when_the_expert_has_grown_by_half(new_model):
    model, trials = new_model("model"), []
    for lesson in range(6):
        images, _ = digits("01234", 8, skip=8 * lesson)
        (decision,) = model.learn(images, ["heads", "tails"] * 20, keep=200, epochs=1).events
        trials.append("adapter took" in decision.reason)
    assert trials == [False, False, True, False, True, False]


def test_without_pictures_a_refit_is_advised(new_model):
    model, (images, _) = new_model("model"), digits("0123", 32)
    assert not model.learn(images[::2], ["heads"] * 64).notes[:-1]
    (note,) = model.learn(images[1::2], ["tails"] * 64).notes
    assert "A refit would probably help" in note


def rows(images, labels, gain=1.0):
    """With a sample of pixels for features."""
    pixels = torch.stack([gain * torch.tensor(image)[:8, :8].flatten() / 255 for image in images])
    features = {"final": pixels, "routing": pixels}
    unchanged = dict.fromkeys(features, torch.zeros_like(pixels))
    return Rows.of({bytes([row]): label for row, label in enumerate(labels)}, features, unchanged)


def test_novelty_tells_new_classes_from_another_domain():
    known, more, other = rows(*digits("01234")), rows(*digits("56789")), rows(*textures())
    assert novelty(known, other).amount == pytest.approx(novelty(other, known).amount)
    assert novelty(known, other).is_new_domain
    assert not novelty(known, more).is_new_domain
    assert not novelty(known, rows(*digits("5"))).is_new_domain


def test_novelty_rises_with_the_shift():
    known = rows(*digits("01234"))
    shifts = [novelty(known, rows(*digits("56789"), gain)).amount for gain in (1, 0.7, 0.4, 0.1)]
    assert shifts == sorted(shifts)


def test_the_paired_test_needs_more_than_luck_and_weighs_strata_alike():
    assert is_gain({"a": [0.3, 0.1, 0.2, 0.25]})
    assert not is_gain({"a": [0.9, -0.8, 0.7, -0.6]})
    assert not is_gain({"a": [1.0]})
    assert not is_gain({"many": [0.1] * 100, "few": [-0.2, -0.2]})
