from dataclasses import replace

import pytest
import torch

from budwood.baselines.base import Setting
from budwood.baselines.dssae import DSCNNE, DSSAE
from budwood.baselines.dssae.growth import ExpansionTest
from budwood.errors import BudwoodError, ModelError
from budwood.model.backbones import Backbones
from budwood.model.dssae import DSSAEMethod
from budwood.model.repository import METHODS
from budwood.store import Manifest, TensorFile

SETTING = Setting(image_size=8, channels=1, memory_size=100)


def restored(method, size, contents, learns=True):
    manifest = Manifest(
        revision=1, summary="", method=method, backbone=None, image_size=size, contents=contents
    )
    return METHODS[method].restore(manifest, Backbones(torch.device("cpu")), learns).learner


def reloaded(learner, *, checkpoint=True):
    method, size = type(learner).__name__.lower(), learner.setting.image_size
    return restored(method, size, DSSAEMethod(learner).contents(), checkpoint)


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def assert_same_state(first, second):
    assert DSSAEMethod(first).contents().same_as(DSSAEMethod(second).contents())


@pytest.fixture(scope="module")
def two_tasks(digits):
    first, second = digits("06", 280), digits("23", 283)
    return torch.cat([first[0], second[0]]), first[1] + second[1]


@pytest.fixture(scope="module")
def unfinished(two_tasks, teach):
    return teach(DSSAE(SETTING), *two_tasks)


@pytest.fixture
def learner(unfinished):
    """Mid-stream: three frozen experts, one in training, and three images waiting."""
    return reloaded(unfinished)


def test_grows_at_a_switch_and_not_within_a_task(learner, unfinished):
    forced, switch, covering = unfinished.growth
    assert (forced.samples_seen, forced.smallest_error) == (100, None)
    assert 280 < switch.samples_seen <= 320
    assert switch.smallest_error >= switch.threshold
    assert f"λ = {switch.threshold:.2f}" in switch.reason
    # The buffer was cleared, and no frozen expert knows the new task when it is full again.
    assert covering.samples_seen == switch.samples_seen + 100
    assert sum(sum(expert.images.values()) for expert in learner.experts) == 560


def test_old_task_is_routed_to_its_own_experts(learner, digits, accuracy):
    images, labels = digits("06", test=True)
    assert accuracy(learner, images, labels) > 0.9
    assert accuracy(learner, *digits("23", test=True)) > 0.9
    forced = learner.answer(images, expert=3)
    assert forced.experts.unique().tolist() == [3]
    assert {learner.classes[i] for i in forced.probabilities.argmax(dim=1)} <= {"2", "3"}
    torch.testing.assert_close(forced.probabilities.sum(dim=1), torch.ones(len(images)))


@pytest.mark.parametrize(("threshold", "frozen_at"), [(0, [100, 200, 300, 400]), (1e6, [100])])
def test_a_given_threshold_is_kept(threshold, frozen_at, two_tasks, teach):
    images, labels = two_tasks
    learner = DSSAE(SETTING, threshold=threshold, steps_per_batch=1)
    teach(learner, images[:400], labels[:400])
    assert [growth.samples_seen for growth in learner.growth] == frozen_at
    assert learner.expansion.threshold == threshold


def test_the_best_frozen_expert_decides_and_the_threshold_follows_it_down():
    expansion = ExpansionTest(threshold=10, calibrated=True)
    errors = torch.tensor([[50.0, 4], [50, 6]]).repeat(50, 1)
    assert expansion.check(errors, 100) is None
    assert expansion.threshold == pytest.approx(5.5)
    assert expansion.check(errors + 0.4, 110) is None
    assert expansion.check(errors + 0.6, 120).smallest_error == pytest.approx(5.6)


def test_no_expert_exists_before_it_has_images(digits, teach):
    learner = teach(DSSAE(SETTING), *digits("01", 109))
    assert (len(learner.growth), len(learner.experts)) == (1, 1)


def test_frozen_experts_never_change(learner, digits, teach):
    before = [expert.tensors() for expert in learner.experts[:3]]
    teach(learner, *digits("45", 150)).finish()
    assert len(learner.experts) > 4
    assert_identical([expert.tensors() for expert in learner.experts[:3]], before)


def test_resumes_bit_for_bit_however_the_stream_is_cut(unfinished, two_tasks):
    images, labels = two_tasks
    learner = DSSAE(SETTING)
    # Within the first batch, at an expansion, just after one, and in mid-buffer.
    for start, stop in [(0, 3), (3, 100), (100, 107), (107, 285), (285, len(labels))]:
        learner.observe(images[start:stop], labels[start:stop])
        learner = reloaded(learner)
    assert_same_state(learner, unfinished)


def test_answers_without_its_checkpoint(learner, digits):
    images, _ = digits("02369", test=True)
    assert_identical(reloaded(learner, checkpoint=False).answer(images), learner.answer(images))


def test_finish_learns_the_last_images_once(learner):
    learner.finish()
    assert learner.samples_seen == 563
    again = reloaded(learner)
    again.finish()
    assert_same_state(again, learner)


def test_unknown_level_separates_taught_from_untaught(learner, digits):
    learner.calibrate_unknown()
    taught, _ = digits("0623", test=True)
    assert (learner.answer(taught).unknown_levels > 0.95).float().mean() <= 0.1
    levels = learner.answer(255 - taught).unknown_levels
    assert 0.95 < levels.min() <= levels.max() <= 1


@pytest.mark.parametrize("method", [DSSAE, DSCNNE])
def test_thirty_images_are_enough_to_answer(method, digits, teach, accuracy):
    learner = teach(method(replace(SETTING, memory_size=300)), *digits("014", 30))
    learner.finish()
    images, labels = digits("014", test=True)
    assert accuracy(learner, images, labels) > 0.85
    assert (learner.answer(images).unknown_levels > 0.95).float().mean() < 0.2
    assert (learner.answer(255 - images).unknown_levels > 0.95).all()


@pytest.mark.parametrize("size", [1, 5, 30])
def test_one_image_of_any_size_is_learned(size):
    image = torch.full((1, 3, size, size), 90, dtype=torch.uint8)
    for method in (DSSAE, DSCNNE):
        learner = method(Setting(size, memory_size=10))
        learner.observe(image, ["grey"])
        learner.finish()
        assert reloaded(learner).predict(image) == ["grey"]


def test_renaming_changes_only_the_name(learner, digits):
    images, _ = digits("0623", test=True)
    twin = reloaded(learner)
    learner.rename("2", "two")
    learner.finish()
    twin.finish()
    assert learner.classes == ["two" if name == "2" else name for name in twin.classes]
    assert_identical(reloaded(learner).answer(images), twin.answer(images))


@pytest.mark.parametrize(("forgotten", "kept"), [("2", "063"), ("3", "062"), ("23", "06")])
def test_a_forgotten_class_is_gone_and_learning_goes_on(forgotten, kept, learner, digits, accuracy):
    for name in forgotten:
        learner.forget(name)
    learner = reloaded(learner)
    learner.observe(*digits(kept[-1], 20))
    learner.finish()
    assert set(learner.classes) == set(kept)
    assert all(expert.classes and set(expert.classes) <= set(kept) for expert in learner.experts)
    assert accuracy(learner, *digits(kept, test=True)) > 0.9


def test_forgetting_removes_stored_pixels_and_emptied_experts(learner, digits, teach):
    buffered = learner.checkpoint()["buffer.targets"]
    row = learner.experts[-1].classes.index("2")
    for name in "062":
        learner.forget(name)
    assert len(learner.checkpoint()["buffer.pixels"]) == (buffered != row).sum()
    assert [expert.classes for expert in learner.experts] == [["3"]] * 3
    assert teach(learner, *digits("3", 20)).predict(digits("0", 1)[0]) == ["3"]


def test_refusals_name_their_cause(learner, unfinished, digits):
    with pytest.raises(ModelError, match="no class '9'"):
        learner.forget("9")
    with pytest.raises(ModelError, match="already a class '3'"):
        learner.rename("2", "3")
    with pytest.raises(ModelError, match="No expert 4"):
        learner.answer(digits("0", 1)[0], expert=4)
    assert_same_state(learner, unfinished)
    for threshold in (-1, float("nan"), float("inf")):
        with pytest.raises(BudwoodError, match="threshold"):
            DSSAE(SETTING, threshold=threshold)
    with pytest.raises(BudwoodError, match="buffer must hold"):
        DSSAE(replace(SETTING, memory_size=5))
    with pytest.raises(BudwoodError, match="at least one step"):
        DSSAE(SETTING, steps_per_batch=0)


def test_damaged_state_is_refused(learner):
    contents = DSSAEMethod(learner).contents()
    for method, change in [
        ("dssae", {"state": contents.state | {"classes": ["0"]}}),
        ("dssae", {"state": contents.state | {"threshold": -1}}),
        ("dssae", {"experts": contents.experts[1:]}),
        ("dssae", {"shared": {"checkpoint": TensorFile.of({})}}),
        ("dscnne", {}),
    ]:
        with pytest.raises(ModelError, match="damaged"):
            restored(method, 8, contents.model_copy(update=change))
