"""What sets EWC, LwF, DER++ and ER-ACE apart from plain SGD and plain replay."""

import torch
import torch.nn.functional as F

from budwood.baselines.base import Setting
from budwood.baselines.der import DERPlusPlus
from budwood.baselines.er_ace import ERACE
from budwood.baselines.ewc import EWC
from budwood.baselines.lwf import LwF

SETTING = Setting(image_size=8, hidden=32, memory_size=20)


def test_ewc_adds_each_tasks_fisher_information_and_holds_the_weights_by_it(digits, teach):
    def drift(strength):
        learner = EWC(SETTING, strength=strength)
        images, labels = digits("01", 30)
        teach(learner, images, labels).end_task()
        chances = learner.classifier.logits(images).softmax(dim=1)
        truth = F.one_hot(learner.class_indices(labels))
        of_bias = (chances * truth).sum(dim=1, keepdim=True) * (truth - chances).square()
        torch.testing.assert_close(learner.fisher[-1], of_bias.mean(dim=0))

        anchors, fisher = learner.anchors, learner.fisher
        teach(learner, *digits("23", 100)).end_task()
        assert (learner.fisher[-1][:2] > fisher[-1]).all() and len(learner.fisher[-1]) == 4
        moves = zip(learner.anchors, anchors, fisher, strict=True)
        return sum((f * (new[: len(old)] - old).square()).sum() for new, old, f in moves)

    assert drift(20) < drift(0) / 2


def test_lwf_keeps_the_old_classes_outputs_on_new_images(digits, teach):
    def change(strength):
        learner = teach(LwF(SETTING, strength=strength), *digits("01", 250))
        learner.end_task()
        images, labels = digits("23", 250)
        before = learner.classifier.logits(images).diff()
        after = teach(learner, images, labels).classifier.logits(images)[:, :2].diff()
        return (after - before).abs().mean()

    assert change(10) < change(0) / 2


def test_der_stores_an_images_first_logits_and_draws_its_outputs_back_to_them(digits, teach):
    def error(alpha):
        learner = teach(DERPlusPlus(SETTING, alpha=alpha, beta=0), *digits("01", 10))
        images, labels = digits("01", 10, test=True)
        first = learner.classifier.logits(images)
        learner.observe(images, labels)
        torch.testing.assert_close(learner.logits[10:], first)
        teach(learner, *digits("23", 200))
        gaps = learner.classifier.logits(learner.memory.pixels) - learner.logits
        assert torch.equal(gaps[:, 2].isnan(), learner.memory.targets < 2)
        return gaps.square().nanmean()

    assert error(1) < error(0) / 2


def test_in_er_ace_only_replay_moves_the_outputs_of_absent_classes(digits, teach):
    def moved(replay_size):
        learner = teach(ERACE(SETTING, replay_size=replay_size), *digits("01", 10))
        teach(learner, *digits("23", 10))
        before = learner.classifier.head.weight.detach().clone()
        learner.observe(*digits("23", 10, test=True))
        return (learner.classifier.head.weight != before).any(dim=1).tolist()

    assert moved(0) == [False, False, True, True]
    assert moved(10) == [True] * 4
