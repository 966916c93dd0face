from dataclasses import replace

import pytest
import torch

from budwood.baselines.base import Setting
from budwood.baselines.dssae import DSCNNE, DSSAE
from budwood.baselines.dssae.growth import ExpansionTest
from budwood.baselines.dssae.leaks import GrownAtBoundaries, RoutedByTask
from budwood.errors import BudwoodError, ModelError
from budwood.model.backbones import Backbones
from budwood.model.methods.dssae import DSSAEMethod
from budwood.model.repository import METHODS
from budwood.store import Manifest, TensorFile

SETTING = Setting(image_size=8, channels=1, memory_size=100)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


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
    stored = [DSSAEMethod(each).contents().model_dump_json() for each in (first, second)]
    assert stored[0] == stored[1]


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


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_experts_for_photographs_share_a_start_and_route_by_their_own_images(
    device, digits, teach, accuracy
):
    setting = replace(SETTING, device=device)
    learner = teach(DSSAE(setting, threshold=0, photographs=True), *digits("06", 100))
    teach(learner, *digits("14", 100))
    assert accuracy(learner, *digits("0614", test=True)) > 0.85

    images, labels = digits("23", 10)
    learner.steps_per_batch = 0  # so that the next expert stays as it starts
    learner.observe(images, labels)
    fresh = DSSAE(setting, photographs=True)._new_expert()
    *_, last, newest = learner.experts
    assert_identical(newest.autoencoder.state_dict(), fresh.autoencoder.state_dict())
    assert_identical(newest.classifier.network.state_dict(), last.classifier.network.state_dict())


@pytest.mark.parametrize("size", [1, 30])
def test_the_convolutional_autoencoder_takes_any_size(size):
    image = torch.full((1, 3, size, size), 90, dtype=torch.uint8)
    learner = DSSAE(Setting(size, memory_size=10), photographs=True)
    learner.observe(image, ["grey"])
    learner.finish()
    assert learner.predict(image) == ["grey"]


def test_told_the_boundaries_it_grows_there_and_nowhere_else(digits, teach):
    learner = GrownAtBoundaries(SETTING, steps_per_batch=1)
    for task in ("06", "23"):
        teach(learner, *digits(task, 125)).end_task()
    assert [sum(expert.images.values()) for expert in learner.experts] == [125, 125]


def test_a_whole_test_task_goes_to_one_expert(digits, teach):
    learner = teach(RoutedByTask(SETTING, threshold=0), *digits("06", 100))
    teach(learner, *digits("23", 100))
    images = torch.cat([digits("06", 30, test=True)[0], digits("23", 3, test=True)[0]])
    assert set(learner.answer(images).experts.tolist()) == {0, 1}
    assert set(learner.predict(images)) == {"0", "6"}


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
