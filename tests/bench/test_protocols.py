"""What the runner tells a method, how it scores one, and that the suites are well formed."""

from dataclasses import replace
from inspect import signature

import pytest
import torch

from budwood.adapters import ADAPTERS
from budwood.adapters.mask_rkr import MaskRKR
from budwood.backbones import load_backbone
from budwood.bench import Learner, Needs, Setting, descent
from budwood.bench.benchmark import DataSet
from budwood.bench.images import Images
from budwood.bench.measurement import Measurement
from budwood.bench.methods import FOR_TASKS
from budwood.bench.planning import Draft, Request
from budwood.bench.runs import Inputs, Run, perform
from budwood.bench.streams import in_order, run_stream
from budwood.bench.suites import SUITES
from budwood.bench.suites.dssae import COPE
from budwood.bench.suites.mask_rkr import CIFAR, RESNET
from budwood.bench.variants import ProductMaskRKR
from budwood.data import Columns
from budwood.errors import BudwoodError
from budwood.progress import silent

THREE_TASKS = replace(COPE["mnist"], tasks=3)


def blank_images(labels, size=28):
    store = torch.zeros(1, 3, size, size, dtype=torch.uint8)
    return Images(store, torch.zeros(len(labels), dtype=torch.long), labels, [b""] * len(labels))


def read(protocol):
    return Inputs(Columns(), "cpu").data(protocol)[0]


class Recorder(Learner):
    """Always answers with the last label that it saw."""

    stored_bytes = 0

    def __init__(self, needs):
        super().__init__(Setting(image_size=28))
        self.needs, self.heard, self.asked = needs, [], []

    def observe(self, images, labels):
        self.heard.append(len(labels))
        self.last = labels[-1]

    def end_task(self):
        self.heard.append("boundary")

    def finish(self):
        self.heard.append("end")

    def predict(self, images):
        self.asked = images
        return [self.last] * len(images)


@pytest.mark.parametrize(
    ("needs", "heard"),
    [
        (Needs(), [10] * 7 + [2, "end"]),
        (Needs(boundaries=True), [10, 10, 4, "boundary"] * 3 + ["end"]),
    ],
)
def test_a_boundary_reaches_only_a_method_that_needs_it(needs, heard):
    recorder = Recorder(needs)
    run_stream(recorder, read(THREE_TASKS), THREE_TASKS, "", silent)
    assert recorder.heard == heard


def test_scores_each_task_on_test_images_that_come_mixed():
    recorder, data = Recorder(Needs(boundaries=True)), read(THREE_TASKS)
    result = run_stream(recorder, data, THREE_TASKS, "", silent)
    assert result.matrix == [[0.5], [0, 0.5], [0, 0, 0.5]]
    assert result.along_stream == [(24, 1 / 2), (48, 1 / 4), (72, 1 / 6)]
    assert recorder.asked.sum() == data.test.pixels.sum()
    assert not torch.equal(recorder.asked, data.test.pixels)

    recorder.predict = lambda images: torch.zeros(len(images))
    with pytest.raises(BudwoodError, match="a class name for each image"):
        run_stream(recorder, data, THREE_TASKS, "", silent)


def test_forgetting_is_the_fall_from_the_best():
    result = Measurement(matrix=[[0.8], [0.9, 0.7], [0.5, 0.8, 0.2]])
    assert result.accuracy == pytest.approx(0.5)
    assert result.forgetting == pytest.approx((0.4 - 0.1) / 2)
    assert Measurement(matrix=[[0.8]]).forgetting is None


def test_a_fuzzy_boundary_is_a_linear_fade_that_moves_an_eighth():
    images, tasks = blank_images(["a", "b", "c", "d"] * 4000), {"a": 0, "b": 1, "c": 2, "d": 3}

    def labels(fuzziness):
        return in_order(images, tasks, fuzziness, torch.Generator().manual_seed(0)).labels

    assert labels(0) == sorted(labels(1)) == sorted(images.labels)
    shares = [
        labels(1)[start : start + 1000].count("c") / 1000 for start in range(5000, 10000, 1000)
    ]
    assert shares == pytest.approx([0, 1 / 8, 3 / 8, 5 / 8, 7 / 8], abs=0.04)


@pytest.mark.parametrize("name", SUITES)
def test_every_row_of_every_profile_can_be_built(name):
    suite = SUITES[name]
    assert set(suite.published) <= set(suite.methods)
    for profile_name, profile in suite.profiles.items():
        for method in suite.methods:
            draft = Draft(method, suite, profile, Request(name, profile_name))
            keywords = signature(draft.method.kind(draft.protocol)).parameters
            assert set(draft.method.options) <= set(keywords)
            if profile_name == "paper":
                assert (draft.protocol, draft.method.options) == (
                    draft.source,
                    draft.source_options,
                )
    assert list(suite.profiles) == ["smoke", "laptop", "paper"]


def test_the_params_column_is_the_papers(monkeypatch):
    """For ResNet-18, on ten tasks of ten classes that are neither trained nor tested."""

    def untrained(adapter, backbone, images, *others):
        return torch.nn.Linear(backbone.width, len(images.classes))

    images = blank_images([f"{number:02}" for number in range(100)], 32)
    inputs = Inputs(Columns(), "cpu")
    monkeypatch.setattr(inputs, "data", lambda protocol: [DataSet(images, images, [])])
    monkeypatch.setattr(descent, "train", untrained)
    monkeypatch.setattr("budwood.bench.tasks.AdapterPerTask.predict", lambda _, t, i: i.labels)
    for name, methods in {
        "cifar100-tasks": ["head", "mask-rkr", "mask-rkr-k+"],
        "masked-factors": ["rkr", "mask-lm", "mask-rm-f"],
        "mask-placement": ["mask-f", "mask-product"],
    }.items():
        suite = SUITES[name]
        for method in methods:
            draft = Draft(method, suite, suite.profiles["paper"], Request(name))
            result = perform(Run(draft.method, draft.protocol, 0, "cpu", ()), inputs, "")
            published = suite.published[method][RESNET].parameters
            assert result.parameters == pytest.approx(published, abs=5000), method


@pytest.mark.parametrize("family", ["resnet", "vit"])
def test_a_mask_on_the_product_starts_as_the_base_and_can_switch_it_off(family, request):
    backbone = load_backbone(str(request.getfixturevalue(family)), 16, torch.device("cpu"))
    generator = torch.Generator().manual_seed(0)
    first = MaskRKR(backbone, generator=generator).eval()
    for change in first.changes.values():
        change.right.data.normal_(generator=generator)
    masks = ProductMaskRKR(backbone, generator=generator, base=first.new_base()).eval()
    pixels = read(replace(CIFAR, image_size=16)).test.pixels

    def agrees(network):
        return torch.allclose(masks.attach(backbone)(pixels), network(pixels), atol=1e-3)

    assert agrees(first.attach(backbone)) and not agrees(backbone)
    for change in masks.changes.values():
        change.product.own.data.zero_()
    assert agrees(backbone)


def test_the_protocol_trains_floats_by_sgd_and_scores_by_adam(vit):
    backbone, generator = load_backbone(str(vit), 16, torch.device("cpu")), torch.Generator()
    base = MaskRKR(backbone, generator=generator).new_base()
    head = torch.nn.Linear(2, 2)

    def by_sgd(name):
        adapter = FOR_TASKS[name](backbone, generator=generator, base=base)
        sgd, *others = descent.optimisers_for(adapter, head, 0.03)
        trained = [p for each in (sgd, *others) for g in each.param_groups for p in g["params"]]
        assert len(trained) == len(set(trained)) == len(list(adapter.parameters())) + 2
        return (len(sgd.param_groups[0]["params"]) - 2) / (len(trained) - 2)

    shares = {"full": 1, "rkr": 1, "mask-f": 2 / 3, "mask-rkr": 0, "piggyback": 0, "sign-rkr": 0}
    assert {name: by_sgd(name) for name in shares} == shares

    protocol = replace(CIFAR, image_size=16, epochs=15)
    images, adapter = read(protocol).train, ADAPTERS["rkr"](backbone, generator=generator)
    head = descent.train(adapter, backbone, images, protocol, generator, "", silent)
    assert head.weight.shape == (6, 32)  # the class token's width
    best = head(descent.published_features(adapter.attach(backbone), images.pixels)).argmax(dim=1)
    assert sum(str(int(a)) == b for a, b in zip(best, images.labels, strict=True)) > 36
