"""Keeping or dropping a first adapter, and novelty."""

import pytest
import torch
from pictures import digits, scores, textures
from tiny_backbones import save_tiny_backbone

from budwood import Model
from budwood.experts import policy
from budwood.experts.holdout import Rows
from budwood.experts.novelty import are_different_domains, novelty
from budwood.experts.statistics import Statistics

PROBES = digits("0123", 2, skip=150)[0]


@pytest.fixture
def new_model(tmp_path):
    backbone = save_tiny_backbone("resnet", tmp_path / "backbone")
    return lambda name: Model(tmp_path / name, backbone=backbone, image_size=32)


def test_a_first_adapter_that_wins_is_kept(new_model):
    images, labels = digits("0123456789", 100)
    data = images, [["even", "odd"][int(label) % 2] for label in labels]  # hard for a linear head
    tried, plain = new_model("tried"), new_model("plain")
    (decision,) = tried.learn(*data).events
    assert (decision.adapter, decision.reason.endswith("and was kept.")) == ("sign-rkr", True)
    assert decision.holdout_accuracy > plain.learn(*data, adapter="head").holdout_accuracy


def test_a_first_adapter_that_gains_nothing_leaves_no_trace(new_model):
    images, _ = digits("0123", 32)
    labels = ["heads", "tails"] * 64  # which nothing in the images tells
    tried, plain = new_model("tried"), new_model("plain")
    (decision,) = tried.learn(images, labels, epochs=1).events
    assert (decision.adapter, decision.reason.endswith("so it was dropped.")) == ("head", True)
    plain.learn(images, labels, adapter="head")
    assert (scores(tried, PROBES) == scores(plain, PROBES)).all()


def validation(images, labels, gain=1.0):
    """With a sample of pixels for features."""
    pixels = torch.stack([gain * torch.tensor(image)[:8, :8].flatten() / 255 for image in images])
    digests = [bytes([row]) for row in range(len(labels))]
    return Statistics.of(Rows(digests, labels, pixels, pixels), pixels[:0], pixels[:0]).validation


def test_novelty_tells_more_of_the_same_from_another_domain():
    known = validation(*digits("0123", 50))
    more, other = validation(*digits("0123", 50, skip=50)), validation(*textures(count=50))
    assert novelty(known, known) == 0
    assert novelty(known, other) == novelty(other, known) > policy.ALIEN
    assert novelty(known, more) < policy.FAMILIAR
    assert are_different_domains(known, other)
    assert not are_different_domains(known, more)


def test_novelty_rises_with_the_shift():
    known, more = validation(*digits("0123", 50)), digits("0123", 50, skip=50)
    shifts = [novelty(known, validation(*more, gain)) for gain in (1, 0.7, 0.4, 0.1)]
    assert shifts == sorted(shifts)
