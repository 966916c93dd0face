"""The promises of `Learner`, checked on every method that runs in streams."""

from dataclasses import replace
from functools import partial, partialmethod

import pytest
import torch
import torch.nn.functional as F

from budwood.backbones import Backbone, patches
from budwood.baselines.base import Learner, Setting
from budwood.bench.experts import FrozenExperts
from budwood.bench.methods import FOR_STREAMS
from budwood.errors import DataError, ModelError

KINDS = FOR_STREAMS | {"frozen-experts": FrozenExperts}
del KINDS["experts-full"]  # which is that with more views, and far slower
ON_A_BACKBONE = {
    "experts",
    *(name for name in KINDS if KINDS[name].needs.pretraining),
}  # `patches` is one too
NETWORKS = [
    (name, network)
    for name in sorted(KINDS)
    for network in (["mlp"] if name in ON_A_BACKBONE else ["mlp", "resnet"])
]
on_each_network = pytest.mark.parametrize(("name", "network"), NETWORKS)


@pytest.fixture(params=sorted(KINDS))
def name(request):
    return request.param


@pytest.fixture
def network():
    return "mlp"


@pytest.fixture
def method(name, request, monkeypatch):
    monkeypatch.setattr(patches, "FILTERS", 8)
    monkeypatch.setattr(patches, "SAMPLED_PATCHES", 2000)
    kind = KINDS[name]
    given = {"backbone": request.getfixturevalue("vit")} if kind.needs.pretraining else {}
    if name == "simplecil":  # It trains nothing, so it needs features that are not random.
        images = F.interpolate(request.getfixturevalue("digits")("56789", 50)[0], 16)
        given["backbone"] = patches.Patches.fit(images, torch.Generator().manual_seed(0))
    return partial(kind, **given, **kind.test_settings)


@pytest.fixture
def setting(name, network):
    return Setting(image_size=16 if name in ON_A_BACKBONE else 8, memory_size=200, network=network)


@pytest.fixture
def digits(digits, setting):
    def resized(*arguments, **keywords):
        images, labels = digits(*arguments, **keywords)
        return F.interpolate(images, setting.image_size), labels

    return resized


@pytest.fixture
def teach(teach):
    """Each call is one task, and only a method that needs boundaries is told that it ended."""

    def task(learner, images, labels, batch_size=10):
        teach(learner, images, labels, batch_size)
        if learner.needs.boundaries:
            learner.end_task()
        return learner

    return task


def state_of(thing, visited=None):
    """Everything reachable from a learner, as values that can be compared."""
    visited = {} if visited is None else visited
    if isinstance(thing, Backbone):  # It is shared, and has a test of its own.
        return thing.fingerprint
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
    # `experts` keeps a cache for predictions, which test_pretrained.py shows to have no effect.
    return state_of(vars(thing) | {"_preview": None}, visited)


def test_learns_real_digits(method, setting, digits, teach, accuracy):
    learner = teach(method(setting), *digits("0123"))
    learner.finish()
    assert accuracy(learner, *digits("0123", test=True)) > 0.8
    assert learner.stored_bytes > 0


@on_each_network
def test_only_the_seed_decides(name, method, setting, digits, teach):
    def learned(seed, global_seed):
        torch.manual_seed(global_seed)
        before = torch.get_rng_state()
        learner = teach(method(replace(setting, seed=seed)), *digits("012", 20))
        if name in ON_A_BACKBONE:  # `experts` learns nothing until then
            learner.finish()
        assert torch.equal(torch.get_rng_state(), before)
        return state_of(vars(learner) | {"setting": None})

    first = learned(seed=0, global_seed=1)
    assert learned(seed=0, global_seed=2) == first
    assert learned(seed=1, global_seed=1) != first


def test_takes_new_classes_at_any_time(method, setting, digits, teach, accuracy):
    learner = teach(method(setting), *digits("7", 15))
    teach(learner, *digits("1", 3))
    teach(learner, *digits("710"))
    learner.finish()
    assert learner.classes == ["7", "1", "0"]
    assert accuracy(learner, *digits("0", test=True)) > 0.8


@on_each_network
def test_predicting_changes_no_state(method, setting, digits, teach):
    learner = teach(method(setting), *digits("012", 20))
    before = state_of(learner)
    learner.predict(digits("345", test=True)[0])
    assert state_of(learner) == before


@on_each_network
def test_a_label_ignores_batch_mates(name, method, setting, digits, teach, monkeypatch):
    if method.func.needs.whole_test_tasks:
        pytest.skip("it declares that it reads them")
    # Running statistics that lag would leave a young ResNet with one label for all.
    keeping_up = partialmethod(torch.nn.BatchNorm2d.__init__, momentum=1.0)
    monkeypatch.setattr(torch.nn.BatchNorm2d, "__init__", keeping_up)
    is_resnet = setting.network == "resnet" and name != "dytox"  # which has its own transformer
    learner = teach(method(setting), *digits("01", 40 if is_resnet else 250))
    images, _ = digits("0123", 16, test=True)
    together = learner.predict(images)
    assert len(set(together)) > 1
    assert [learner.predict(image[None])[0] for image in images] == together


@on_each_network
def test_takes_one_image_at_a_time(method, setting, digits, teach):
    images, labels = digits("4", 10)
    assert teach(method(setting), images, labels, batch_size=1).predict(images) == labels


def test_an_empty_batch_does_nothing(method, setting, digits, teach):
    images, labels = digits("01", 20)
    learner = teach(method(setting), images, labels)
    before = state_of(learner)
    learner.observe(images[:0], [])
    assert learner.predict(images[:0]) == []
    assert state_of(learner) == before


def test_bad_input_is_refused_and_changes_nothing(method, setting, digits, teach):
    learner = teach(method(setting), *digits("01", 20))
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


def test_refuses_to_predict_before_learning(method, setting, digits):
    with pytest.raises(ModelError, match="Nothing has been learned"):
        method(setting).predict(digits("0", 1)[0])


def test_a_grey_stream_costs_less_or_changes_nothing(name, method, setting, digits, teach):
    images, labels = digits("01", 20)
    grey = teach(method(replace(setting, channels=1)), images, labels)
    colour = teach(method(setting), images, labels)
    if name in ON_A_BACKBONE:  # which reads three channels in any case
        assert grey.predict(images) == colour.predict(images)
    else:
        assert grey.stored_bytes < colour.stored_bytes


@pytest.mark.parametrize("name", [name for name in KINDS if KINDS[name].needs.pretraining])
def test_leaves_the_backbone_alone(method, setting, digits, teach, vit):
    images, labels = digits("012", 30)
    features = vit(images)
    teach(method(setting), images, labels).finish()
    assert torch.equal(vit(images), features)


def test_listens_for_boundaries_only_if_it_declares_them(method):
    listens = method.func.end_task is not Learner.end_task
    assert listens == method.func.needs.boundaries


def test_answers_in_the_middle_of_a_task(method, setting, digits):
    learner = method(setting)
    for task in ("01", "23"):
        learner.observe(*digits(task, 10))
        assert set(learner.predict(digits("0123", 8, test=True)[0])) <= set(learner.classes)
        if learner.needs.boundaries:
            learner.end_task()
