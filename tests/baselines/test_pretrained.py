"""What sets L2P, RanPAC and budwood's experts apart."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from tiny_backbones import save_tiny_backbone

from budwood import Model
from budwood.backbones import load_backbone, patches
from budwood.baselines.base import Setting
from budwood.baselines.l2p import L2P
from budwood.baselines.parts.class_token import as_published
from budwood.baselines.ranpac import RIDGES, RanPAC, best_ridge
from budwood.baselines.simplecil import SimpleCIL
from budwood.bench.experts import FrozenExperts, StreamingExperts
from budwood.errors import BackboneError
from budwood.store.ensemble import contents_of

SETTING = Setting(image_size=16, memory_size=100)


@pytest.fixture(scope="module")
def digits(digits):
    def enlarged(*arguments, **keywords):
        images, labels = digits(*arguments, **keywords)
        return F.interpolate(images, scale_factor=2), labels

    return enlarged


def task(learner, images, labels):
    learner.observe(images, labels)
    if learner.needs.boundaries:
        learner.end_task()
    return learner


def learned(learner):
    return contents_of(learner.ensemble).model_dump()


def test_published_methods_read_the_last_class_token(vit, digits):
    images, _ = digits("01", 4)
    tokens = vit.norm(vit.later_blocks(vit.shared(images)))
    assert torch.equal(as_published(vit)(images), tokens[:, 0])


@pytest.mark.parametrize("kind", [L2P, RanPAC])
def test_prompts_and_branches_need_a_vit(kind, tmp_path):
    resnet = load_backbone(str(save_tiny_backbone("resnet", tmp_path)), 16, torch.device("cpu"))
    with pytest.raises(BackboneError, match="needs a ViT"):
        kind(SETTING, backbone=resnet)


def test_l2p_trains_only_the_chosen_prompts_and_the_current_classes(vit, digits):
    learner = task(L2P(SETTING, backbone=vit, chosen=2, epochs=1), *digits("01", 16))
    images, labels = digits("23", 3)
    queries = learner.query(images)
    cosines = F.cosine_similarity(queries[:, None], learner.pool.keys, dim=2).detach()
    chosen = cosines.topk(2).indices
    prompts, old_rows = learner.pool.prompts.detach().clone(), learner.head.weight.detach().clone()
    assert torch.equal(learner.pool(queries, 2)[0], prompts[chosen].flatten(1, 2))

    learner.epochs, learner.learning_rate = 2, 1e-4  # A zero head sends nothing back at first.
    task(learner, images, labels)
    moved = (learner.pool.prompts != prompts).flatten(1).any(dim=1)
    assert moved.nonzero()[:, 0].tolist() == chosen.unique().tolist()
    assert learner.pool(queries, 2)[1].sum() > cosines.topk(2).values.sum()
    assert torch.equal(learner.head.weight[:2], old_rows)


def test_ranpac_adapts_to_the_first_task_only_and_then_just_adds(vit, digits):
    learner = RanPAC(SETTING, backbone=vit, width=100, epochs=1)
    first, second = digits("01", 30), digits("23", 30)
    plain = learner.project(first[0])
    adapted = task(learner, *first).project(first[0])
    assert not torch.equal(adapted, plain)
    assert torch.equal(task(learner, *second).project(first[0]), adapted)

    hidden = torch.cat([adapted, learner.project(second[0])])
    wanted = F.one_hot(learner.class_indices(first[1] + second[1])).float()
    torch.testing.assert_close(learner.gram, hidden.T @ hidden, rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(learner.totals, hidden.T @ wanted, rtol=1e-4, atol=1e-3)


def test_simplecil_is_the_nearest_class_mean_by_angle(vit, digits, teach):
    (images, labels), (test, _) = digits("012", 45), digits("012", 30, test=True)
    features, own = vit(images), torch.tensor([int(label) for label in labels])
    means = torch.stack([features[own == digit].mean(dim=0) for digit in range(3)])
    nearest = F.cosine_similarity(vit(test)[:, None], means, dim=2).argmax(dim=1)
    learner = teach(SimpleCIL(SETTING, backbone=vit), images, labels)
    assert learner.predict(test) == [str(digit) for digit in nearest.tolist()]


def test_ranpac_picks_the_ridge_that_the_primal_form_picks(digits):
    images, labels = digits("0123456789", 80)
    hidden = images[:, 0, ::2, ::2].flatten(1).double()
    wanted = F.one_hot(torch.tensor([int(label) for label in labels])).double()

    def error(ridge):
        gram = hidden[:64].T @ hidden[:64] + ridge * torch.eye(64)
        weights = torch.linalg.solve(gram, hidden[:64].T @ wanted[:64])
        return (hidden[64:] @ weights - wanted[64:]).square().sum()

    assert RIDGES[0] < best_ridge(hidden, wanted) == min(RIDGES, key=error) < RIDGES[-1]


def test_experts_hold_no_more_than_the_memory_however_the_stream_is_cut(vit, digits, teach):
    stream, setting = digits("012", 50), replace(SETTING, memory_size=20)
    whole, cut = (teach(FrozenExperts(setting, backbone=vit), *stream, n) for n in (50, 7))
    assert len(whole.buffer) == len(cut.buffer) == 10
    assert learned(whole) == learned(cut)


@pytest.mark.parametrize("is_pretrained", [True, False])
def test_experts_learn_the_same_if_asked_in_mid_buffer(is_pretrained, vit, digits, monkeypatch):
    monkeypatch.setattr(patches, "FILTERS", 8)
    monkeypatch.setattr(patches, "SAMPLED_PATCHES", 2000)

    def run(*, asks):
        new = FrozenExperts(SETTING, backbone=vit) if is_pretrained else StreamingExperts(SETTING)
        for classes in ("71", "0"):
            new.observe(*digits(classes, 16))
            if asks:
                new.predict(digits("345", 4)[0])
        new.finish()
        return learned(new)

    assert run(asks=True) == run(asks=False)


def test_experts_answer_for_a_class_that_is_still_in_the_buffer(vit, digits, teach, accuracy):
    learner = teach(FrozenExperts(SETTING, backbone=vit), *digits("01", 100))
    sevens = digits("7", test=True)
    assert accuracy(learner, *sevens) == 0
    assert accuracy(teach(learner, *digits("7", 30)), *sevens) > 0.8


def test_experts_learn_what_the_stream_verb_learns(vit_folder, vit, digits, teach, tmp_path):
    (images, labels), (test, _) = digits("0123456789", 60), digits("0123456789", 60, test=True)
    learner = FrozenExperts(SETTING, backbone=vit)
    learner.ensemble.new_views = None  # the usual ones
    teach(learner, images, labels).finish()
    model = Model(tmp_path / "model", backbone=str(vit_folder), image_size=16, device="cpu")
    model.stream(list(zip(images.permute(0, 2, 3, 1).numpy(), labels, strict=True)))
    answers = model.predict(list(test.permute(0, 2, 3, 1).numpy()))
    assert learner.predict(test) == [answer.label for answer in answers]
