"""What sets each method that replays stored images apart from plain replay."""

import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import parameters_to_vector

from budwood.baselines.base import Setting
from budwood.baselines.cope import CoPE, CoPECE, proxy_loss
from budwood.baselines.er import AugmentedReplay, ExperienceReplay
from budwood.baselines.finetune import Finetune
from budwood.baselines.gem import GEM, nonnegative_minimum
from budwood.baselines.gmed import GMED, MIRGMED, AugmentedGMED
from budwood.baselines.gss import GSS
from budwood.baselines.icarl import ICaRL
from budwood.baselines.mir import MIR
from budwood.baselines.parts.gradients import gradients

SETTING = Setting(image_size=8, channels=1, memory_size=30)


def grey(images, labels, learner):
    return images[:, :1], learner.class_indices(labels)


def after_sgd(classifier, *batches):
    """A copy, one step along the sum of the batches' mean losses."""
    stepped = copy.deepcopy(classifier)
    loss = sum(F.cross_entropy(stepped(pixels), targets) for pixels, targets in batches)
    stepped.descend(loss, SETTING.learning_rate)
    return stepped


def weights_of(classifier):
    return parameters_to_vector(classifier.parameters()).detach()


def last_input(learner, images, labels):
    inputs = []
    learner.classifier.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    learner.observe(images, labels)
    return inputs[-1]


def test_finetune_takes_its_steps_on_the_same_batch(digits):
    learner = Finetune(SETTING, steps=3)
    new, expected = grey(*digits("01", 10), learner), learner.classifier
    for _ in range(3):
        expected = after_sgd(expected, new)
    learner.observe(*digits("01", 10))
    assert torch.equal(weights_of(learner.classifier), weights_of(expected))


@pytest.mark.parametrize(
    ("method", "is_summed", "replayed"),
    [
        (ExperienceReplay, False, 10),
        (partial(ExperienceReplay, summed=True), True, 10),
        (AugmentedReplay, True, 20),
        (MIR, True, 10),
        (GMED, True, 10),
        (AugmentedGMED, True, 20),
        (MIRGMED, True, 10),
    ],
)
def test_each_step_is_on_one_joined_batch_with_the_sources_loss(
    method, is_summed, replayed, digits, teach
):
    """The memory holds one class, so the targets of whatever is replayed are known."""
    learner = teach(method(replace(SETTING, network="resnet"), steps=2), *digits("0", 10))
    _, targets = grey(*digits("12", 4), learner)
    expected, batches, replay = copy.deepcopy(learner.classifier), [], learner.replay

    def recording(pixels, targets, old_pixels, old_targets):
        batches.append(torch.cat([pixels, old_pixels]))
        replay(pixels, targets, old_pixels, old_targets)

    learner.replay = recording
    learner.observe(*digits("12", 4))
    assert [len(batch) for batch in batches] == [4 + replayed] * 2
    for batch in batches:
        losses = F.cross_entropy(expected(batch), F.pad(targets, (0, replayed)), reduction="none")
        loss = losses[:4].mean() + losses[4:].mean() if is_summed else losses.mean()
        expected.descend(loss, SETTING.learning_rate)
    # This covers BatchNorm's statistics, which a virtual step must leave alone.
    torch.testing.assert_close(learner.classifier.state_dict(), expected.state_dict())


@pytest.mark.parametrize("method", [AugmentedReplay, AugmentedGMED])
def test_augmented_replay_adds_a_shifted_copy_of_each_replayed_image(method, digits, teach):
    learner = teach(method(SETTING, padding=1), *digits("01", 30))
    replayed, copies = last_input(learner, *digits("2", 10))[-20:].split(10)
    for padded, shifted in zip(F.pad(replayed, (1, 1, 1, 1)), copies, strict=True):
        crops = [padded[:, top : top + 8, left : left + 8] for top in range(3) for left in range(3)]
        assert any(torch.equal(crop, shifted) for crop in crops)
    assert not torch.equal(replayed, copies)


@pytest.mark.parametrize("method", [MIR, MIRGMED])
def test_mir_steps_on_the_images_that_the_new_batch_harms_most(method, digits, teach):
    learner = teach(method(SETTING), *digits("012", 30))
    new, before = grey(*digits("2", 10), learner), learner.classifier
    pixels, targets = learner.memory.pixels.clone(), learner.memory.targets.clone()
    now, then = (
        F.cross_entropy(classifier(pixels), targets, reduction="none")
        for classifier in (before, after_sgd(before, new))
    )
    worst = (then - now).topk(10).indices
    expected = after_sgd(before, new, (pixels[worst], targets[worst]))

    learner.observe(*digits("2", 10))
    assert torch.allclose(weights_of(learner.classifier), weights_of(expected), atol=1e-6)


@pytest.mark.parametrize("method", [GMED, AugmentedGMED, MIRGMED])
def test_gmed_writes_the_papers_edit_back_in_its_first_step_only(method, digits, teach):
    learner = teach(method(SETTING, steps=3, stride=50, penalty=0.1), *digits("012", 10))
    before = learner.classifier
    ahead = after_sgd(before, grey(*digits("2", 10), learner))
    images, targets = learner.memory.pixels[:10] / 255, learner.memory.targets[:10]
    images.requires_grad_()
    now, then = (F.cross_entropy(net(255 * images), targets) for net in (before, ahead))
    edit = 50 * torch.autograd.grad(then - now - 0.1 * now, images)[0]

    learner.observe(*digits("2", 10))
    assert edit.abs().max() > 1e-3
    assert torch.allclose(learner.memory.pixels[:10] / 255, images + edit, atol=1e-5)


def test_gem_takes_no_step_against_a_past_task(digits, teach):
    learner = teach(GEM(SETTING, task_memory=25), *digits("01", 60))
    learner.end_task()
    teach(learner, *digits("23", 30))
    assert torch.equal(learner.past_tasks[0][0], digits("01", 60)[0][-25:, :1])
    batches = [*learner.past_tasks, grey(*digits("2", 10), learner)]
    past, unbent = gradients(learner.classifier, batches)
    assert past @ unbent < 0

    before = weights_of(learner.classifier)
    learner.observe(*digits("2", 10))
    step = before - weights_of(learner.classifier)
    assert F.cosine_similarity(past, step, dim=0) > -0.01


@pytest.mark.parametrize("tasks", [1, 4, 19])
def test_gem_solves_its_quadratic_programme(tasks):
    generator = torch.Generator().manual_seed(0)
    for _ in range(10):
        rows = torch.randn(tasks + 1, 6, generator=generator, dtype=torch.float64)
        quadratic, linear = rows[1:] @ rows[1:].T + 1e-3 * torch.eye(tasks), rows[1:] @ rows[0]
        point = nonnegative_minimum(quadratic, linear)
        slope = quadratic @ point + linear
        assert point.min() >= 0 and slope.min() > -1e-8 and (point * slope).abs().max() < 1e-8


def test_icarl_herds_at_a_boundary_and_truncates_old_classes(digits, teach):
    learner = teach(ICaRL(SETTING), *digits("01", 60))
    learner.end_task()
    first = learner.exemplars.of_class[0]
    images, labels = digits("01", 60)
    candidates = images[[label == learner.classes[0] for label in labels], :1]
    features, chosen = learner.classifier.logits(candidates).double(), []
    for _ in range(5):
        means = (features[chosen].sum(dim=0) + features) / (len(chosen) + 1)
        distances = (means - features.mean(dim=0)).norm(dim=1)
        distances[chosen] = torch.inf
        chosen.append(int(distances.argmin()))
    assert torch.equal(first[:5], candidates[chosen])

    teach(learner, *digits("2", 30)).end_task()
    assert [len(kept) for kept in learner.exemplars.of_class] == [10, 10, 10]
    assert torch.equal(learner.exemplars.of_class[0], first[:10])


def test_icarl_distillation_holds_the_old_outputs(digits, teach):
    def drift(weight):
        learner = teach(ICaRL(SETTING, distillation=weight), *digits("01", 100))
        learner.end_task()
        return teach(learner, *digits("23", 200)).drift()

    assert drift(1) < drift(0) / 2


def test_icarl_weighs_distillation_as_a_mean_over_ten_outputs(digits, teach):
    learner = teach(ICaRL(replace(SETTING, memory_size=2)), *digits("01", 20))
    learner.end_task()
    stored = F.pad(torch.cat(learner.outputs), (0, 8))
    teach(learner, *digits("23456789", 80))
    current = learner.classifier(torch.cat(learner.exemplars.of_class)).log_softmax(dim=1)
    expected = F.kl_div(current, stored, reduction="none").mean()
    torch.testing.assert_close(learner.distillation * learner.drift(), expected)


def test_gss_admits_a_new_class_but_not_more_of_the_same(digits, teach):
    learner = teach(GSS(SETTING), *digits("01", 30))
    images, labels = digits("01", 30)
    learner.observe(images, labels)
    assert torch.equal(learner.memory.pixels, images[:, :1])

    teach(learner, *digits("2", 30))
    admitted = learner.memory.targets == 2
    assert 0 < admitted.sum() < 30
    assert learner.kept_scores[admitted].mean() < learner.kept_scores[~admitted].mean()


def test_cope_loss_is_the_papers_sum():
    generator = torch.Generator().manual_seed(0)
    features, prototypes = F.normalize(torch.randn(10, 5, generator=generator)).split([6, 4])
    features, targets = features.clone().requires_grad_(), [0, 0, 0, 1, 1, 3]

    def probability(anchor, target, feature):
        anchors = [anchor, *(p for k, p in enumerate(prototypes) if k != target)]
        return (torch.stack(anchors) @ feature / 0.5).softmax(dim=0)[0]

    expected = 0
    for i, (feature, own) in enumerate(zip(features, targets, strict=True)):
        mates = [features[j].detach() for j, c in enumerate(targets) if c == own and j != i]
        pulls = [probability(anchor, own, feature) for anchor in [prototypes[own], *mates]]
        expected -= torch.stack(pulls).mean().log() / 6
        for other, c in zip(features, targets, strict=True):
            if c != own:
                both = probability(other, c, feature) + probability(prototypes[c], c, feature)
                expected -= (1 - both / 2).log() / 6

    loss = proxy_loss(features, torch.tensor(targets), prototypes, temperature=0.5)
    assert torch.allclose(loss, expected)
    slopes = [torch.autograd.grad(value, features)[0] for value in (loss, expected)]
    assert torch.allclose(*slopes, atol=1e-6)


def test_cope_moves_only_the_batchs_prototypes_towards_their_means(digits, teach):
    learner = teach(CoPE(SETTING, replay_size=0, momentum=0.9), *digits("01", 20))
    images, labels = digits(learner.classes[0], 10)
    moved, still = learner.prototypes
    mean = learner.embed(images[:, :1]).mean(dim=0)
    learner.observe(images, labels)
    expected = F.normalize(torch.stack([0.9 * moved + 0.1 * mean, still]))
    assert torch.allclose(learner.prototypes, expected, atol=1e-6)


def test_cope_ce_stores_and_replays_a_rare_class_like_a_common_one(digits, teach):
    learner = teach(CoPECE(replace(SETTING, memory_size=20)), *digits("0", 140))
    teach(learner, *digits("1", 10))
    assert [len(images) for images in learner.memory.images.values()] == [10, 10]
    _, targets = learner.memory.joined_with(*grey(*digits("0", 1), learner), count=1000)
    assert 0.45 < targets.float().mean() < 0.55
