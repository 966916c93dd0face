"""What sets apart each method that grows or generates."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from budwood.baselines.base import Setting
from budwood.baselines.cn_dpm import CNDPM
from budwood.baselines.curl import CURL
from budwood.baselines.dynamic_ocm import DynamicOCM
from budwood.baselines.dytox import DyTox

SETTING = Setting(image_size=8, channels=1, memory_size=40)


def small(method, setting=SETTING, **changes):
    return method(setting, **method.test_settings | changes)


def same_weights(one, other):
    return torch.equal(*(parameters_to_vector(module.parameters()) for module in (one, other)))


def test_curl_remembers_through_generated_images_alone(digits, teach, accuracy):
    learner = teach(small(CURL, task_steps=200), *digits("01"))
    learner.end_task()
    assert not learner.task
    without_replay = copy.deepcopy(learner)
    without_replay.counts = torch.zeros(0)
    for twin in (learner, without_replay):
        teach(twin, *digits("23")).end_task()
    assert accuracy(learner, *digits("01", test=True)) > 0.7
    assert accuracy(without_replay, *digits("01", test=True)) < 0.3


def test_cn_dpm_trains_on_the_familiar_and_sleeps_on_the_novel(digits, teach):
    learner = teach(small(CNDPM, short_memory=30), *digits("01", 100))
    assert len(learner.experts) == 1
    assert learner.counts.item() + len(learner.memory) == pytest.approx(100)

    first = copy.deepcopy(learner.experts[0])
    teach(learner, *digits("23", 30))
    assert len(learner.experts) == 2
    assert same_weights(learner.experts[0], first)
    teach(learner, *digits("01", 10))
    assert not same_weights(learner.experts[0], first)


def test_cn_dpm_makes_more_experts_with_a_larger_alpha(digits, teach):
    assert len(teach(small(CNDPM, log_alpha=50), *digits("01", 60)).experts) == 3


@pytest.mark.parametrize("network", ["mlp", "resnet"])
def test_cn_dpm_reads_earlier_experts_but_sends_them_no_gradient(network, digits, teach):
    setting = replace(SETTING, network=network, image_size=7)
    learner = small(CNDPM, setting, autoencoder_steps=1, classifier_steps=1)
    for task in ("01", "23"):
        images, labels = digits(task, 20)
        teach(learner, images[..., :7, :7], labels)
    earlier, later = learner.experts

    def outputs():
        batch = images[:, :1, :7, :7] / 255
        return learner.logits(batch)[1].sum(), learner.bounds(batch, draws=0)[1].sum()

    before = outputs()
    sum(before).backward()
    assert all(weight.grad is None for weight in earlier.parameters())
    assert all(weight.grad is not None for weight in later.parameters())
    for weight in earlier.parameters():
        weight.detach().zero_()
    assert all(now != then for now, then in zip(outputs(), before, strict=True))


def test_dynamic_ocm_moves_only_similar_images_to_the_long_memory(digits, teach):
    def memories(similarity):
        learner = small(DynamicOCM, short_memory=30, similarity=similarity)
        teach(learner, *digits("01", 30))
        return len(learner.short), len(learner.long)

    assert memories(0.35) == (0, 10 + 14)  # the first batch seeds it
    assert memories(1) == (0, 10)


def test_dynamic_ocm_starts_a_component_when_the_loss_shifts(digits, teach, accuracy):
    learner = small(DynamicOCM, steps=5, short_memory=60, most_moved=0, loss_shift=1e9)
    teach(learner, *digits("01", 180))
    learner.loss_shift = 4
    teach(learner, *digits("01", 60))
    assert len(learner.components) == 1

    images, labels = digits("23", 80)
    teach(learner, 255 - images[:60], labels[:60])
    assert (len(learner.components), len(learner.long)) == (2, 0)
    frozen = copy.deepcopy(learner.components[0])
    teach(learner, 255 - images[60:], labels[60:])
    assert same_weights(learner.components[0], frozen)
    assert not same_weights(learner.components[1], frozen)


def test_dytox_adds_a_token_and_head_and_freezes_the_old_ones(digits, teach):
    learner = teach(small(DyTox, epochs=1, balancing_epochs=0), *digits("01", 60))
    learner.end_task()
    before = copy.deepcopy(learner.network)
    teach(learner, *digits("234", 90)).end_task()
    assert [task.classes for task in learner.network.tasks] == [2, 3]
    assert same_weights(learner.network.tasks[0], before.tasks[0])
    assert not same_weights(learner.network.encoder, before.encoder)
    assert [len(kept) for kept in learner.exemplars.of_class] == [8] * 5


def test_dytox_balances_the_heads_with_the_encoder_frozen(digits, teach):
    def network(balancing_epochs):
        learner = small(DyTox, epochs=1, balancing_epochs=balancing_epochs)
        for task in ("01", "23"):
            teach(learner, *digits(task, 40)).end_task()
        return learner.network

    balanced, unbalanced = network(2), network(0)
    assert same_weights(balanced.encoder, unbalanced.encoder)
    assert not same_weights(balanced.tasks[0], unbalanced.tasks[0])
