"""The promises of `Learner`, checked on every registered method."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from budwood.errors import DataError, ModelError
from budwood.learners.base import Learner, Setting
from budwood.learners.registry import LEARNERS

SETTING = Setting(image_size=8, memory_size=200)


@pytest.fixture(params=sorted(LEARNERS))
def method(request):
    learner = LEARNERS[request.param]
    return partial(learner, **learner.test_settings)


@pytest.fixture
def teach(teach):
    """Each call is one task, and only a method that needs boundaries is told that it ended."""

    def task(learner, images, labels, batch_size=10):
        teach(learner, images, labels, batch_size)
        if learner.needs.boundaries:
            learner.end_task()
        return learner

    return task


@pytest.fixture(params=["mlp", "resnet"])
def setting(request):
    return replace(SETTING, network=request.param)


def state_of(thing, visited=None):
    """Everything reachable from a learner, as values that can be compared."""
    visited = {} if visited is None else visited
    if isinstance(thing, torch.Generator):
        thing = thing.get_state()
    if isinstance(thing, torch.Tensor):
        return thing.shape, thing.detach().numpy().tobytes()
    if isinstance(thing, dict):
        thing = list(thing.items())
    if isinstance(thing, list | tuple):
        return [state_of(part, visited) for part in thing]
    if not hasattr(thing, "__dict__"):
        return thing
    if id(thing) in visited:
        return "visited"
    visited[id(thing)] = thing
    return state_of(vars(thing), visited)


def test_learns_real_digits(method, digits, teach, accuracy):
    learner = teach(method(SETTING), *digits("0123"))
    learner.finish()
    assert accuracy(learner, *digits("0123", test=True)) > 0.8
    assert learner.stored_bytes > 0


def test_only_the_seed_decides(method, setting, digits, teach):
    def learned(seed, global_seed):
        torch.manual_seed(global_seed)
        before = torch.get_rng_state()
        learner = teach(method(replace(setting, seed=seed)), *digits("012", 20))
        assert torch.equal(torch.get_rng_state(), before)
        return state_of(vars(learner) | {"setting": None})

    first = learned(seed=0, global_seed=1)
    assert learned(seed=0, global_seed=2) == first
    assert learned(seed=1, global_seed=1) != first


def test_takes_new_classes_at_any_time(method, digits, teach, accuracy):
    learner = teach(method(SETTING), *digits("7", 15))
    teach(learner, *digits("1", 3))
    teach(learner, *digits("710"))
    learner.finish()
    assert learner.classes == ["7", "1", "0"]
    assert accuracy(learner, *digits("0", test=True)) > 0.8


def test_predicting_changes_no_state(method, setting, digits, teach):
    learner = teach(method(setting), *digits("012", 20))
    before = state_of(learner)
    learner.predict(digits("345", test=True)[0])
    assert state_of(learner) == before


def test_a_label_ignores_batch_mates(method, setting, digits, teach):
    learner = teach(method(setting), *digits("01", 250 if setting.network == "mlp" else 40))
    images, _ = digits("0123", 16, test=True)
    together = learner.predict(images)
    # A young ResNet may give all one label; the test above catches a BatchNorm left training.
    assert len(set(together)) > 1 or setting.network == "resnet"
    assert [learner.predict(image[None])[0] for image in images] == together


def test_takes_one_image_at_a_time(method, setting, digits, teach):
    images, labels = digits("4", 10)
    assert teach(method(setting), images, labels, batch_size=1).predict(images) == labels


def test_an_empty_batch_does_nothing(method, digits, teach):
    images, labels = digits("01", 20)
    learner = teach(method(SETTING), images, labels)
    before = state_of(learner)
    learner.observe(images[:0], [])
    assert learner.predict(images[:0]) == []
    assert state_of(learner) == before


def test_bad_input_is_refused_and_changes_nothing(method, digits, teach):
    learner = teach(method(SETTING), *digits("01", 20))
    before = state_of(learner)
    images, labels = digits("2", 10)
    for bad in (images.float(), images[:, :1], images[..., :7], images[0]):
        with pytest.raises(DataError, match="uint8 images shaped"):
            learner.observe(bad, labels)
        with pytest.raises(DataError, match="uint8 images shaped"):
            learner.predict(bad)
    with pytest.raises(DataError, match="10 images but 9 labels"):
        learner.observe(images, labels[:9])
    assert state_of(learner) == before


def test_refuses_to_predict_before_learning(method, digits):
    with pytest.raises(ModelError, match="Nothing has been learned"):
        method(SETTING).predict(digits("0", 1)[0])


def test_a_grey_stream_costs_less(method, digits, teach):
    grey = teach(method(replace(SETTING, channels=1)), *digits("01", 20))
    colour = teach(method(SETTING), *digits("01", 20))
    assert grey.stored_bytes < colour.stored_bytes


def test_listens_for_boundaries_only_if_it_declares_them(method):
    listens = method.func.end_task is not Learner.end_task
    assert listens == method.func.needs.boundaries


def test_answers_in_the_middle_of_a_task(method, digits):
    learner = method(SETTING)
    for task in ("01", "23"):
        learner.observe(*digits(task, 10))
        assert set(learner.predict(digits("0123", 8, test=True)[0])) <= set(learner.classes)
        if learner.needs.boundaries:
            learner.end_task()
