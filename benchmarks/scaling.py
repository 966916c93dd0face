"""How time and memory grow with updates, images, classes and experts."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from hashlib import sha256
from tempfile import mkdtemp

import torch
from measure import peak_megabytes, race, rates, run
from sets import Set, as_parquet, load, pixels_of

from budwood import Model
from budwood.adapters import ADAPTERS
from budwood.config import DIGEST_BYTES
from budwood.experts.lessons import revising
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.statistics import Statistics
from budwood.experts.memory.sums import Sums
from budwood.experts.routing.density import Density
from budwood.model import repository_of

# The cheaper the backbone, the less it hides of any cost that grows.
SMALL_BACKBONE = "timm/resnet18.a1_in1k"
budwood = partial(peak_megabytes, "-m", "budwood")


def updates(folder):
    """Seconds for an update of 20 images, by how many of their ten classes the expert holds."""
    data = load("cifar10", "train")

    def updating(held):
        model = Model(folder / str(held), backbone=SMALL_BACKBONE, image_size=64)
        model.learn(*data.at_most(held), adapter="head")
        later = data.at_most(2000, skip=held)
        lessons = (later.at_most(20, skip=skip) for skip in range(0, 2000, 20))
        return lambda: model.learn(*next(lessons))

    rivals = {held: updating(held) for held in (200, 2_000, 10_000)}
    return {held: round(taken, 2) for held, taken in race(rivals).items()}


def lesson(folder):
    """Seconds for the whole `learn` command on a new class of nine photographs."""
    *old, new = load("coffee", "train").per_class(9).in_groups(1)
    Model(folder / "model").learn(*sum(old, Set([], [])).per_class(3))
    path = as_parquet(new, folder / "new.parquet")

    def python(*arguments):
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    def learn():
        copy = shutil.copytree(folder / "model", mkdtemp(dir=folder), dirs_exist_ok=True)
        python("-m", "budwood", "learn", copy, path)

    taken = race({"import torch": partial(python, "-c", "import torch"), "learn": learn})
    return {name: round(each, 2) for name, each in taken.items()}


def images(folder):
    """Each command's peak megabytes, on CIFAR-10 at 64 px, two classes at a time."""
    results, options = {}, ("--backbone", SMALL_BACKBONE, "--image-size", 64)
    for count in (2_000, 20_000):
        data = sum(load("cifar10", "train").at_most(count).in_groups(2), Set([], []))
        path = as_parquet(data, folder / f"{count}.parquet")
        results[count] = {
            "learn": budwood("learn", folder / f"learn{count}", path, *options),
            "stream": budwood("stream", folder / f"stream{count}", path, *options),
            "predict": budwood("predict", _compiled(folder / "learn2000", data), path),
        }
    few, many = results.values()
    return results | {"growth": {name: round(many[name] / few[name], 2) for name in few}}


def classes(folder):
    """The whole `learn` command's seconds and megabytes, as one image joins 10,000 classes."""
    data, model = load("cifar100", "train").per_class(1), Model(folder / "model", image_size=56)
    if not (folder / "model").exists():
        model.learn(*data, task="all", adapter="head")
        _mix_classes(model, 10_000)
    one = as_parquet(Set(load("cifar100", "test").images[:1], ["new"]), folder / "one.parquet")
    peaks = []

    def learn():
        copy = folder / f"copy{len(peaks)}"
        shutil.copytree(folder / "model", copy, copy_function=os.link)
        peaks.append(budwood("learn", copy, one, "--task", "all"))

    taken = race({"learn": learn})["learn"]
    for copy in folder.glob("copy*"):
        shutil.rmtree(copy)
    return {"seconds": round(taken, 1), "megabytes": peaks[-1]}


def _mix_classes(model, count, in_rows=1500):
    """Each has two images, whose features are random mixtures of the real ones and of noise."""
    torch.manual_seed(0)
    with repository_of(model).transaction() as transaction:
        held = transaction.method.ensemble.experts
        expert, real = held["all"], held["all"].statistics().rows
        labels = {sha256(b"%d" % n).digest()[:DIGEST_BYTES]: str(n // 2) for n in range(2 * count)}
        mixtures = torch.randn(count, len(real)).repeat_interleave(2, dim=0)
        mixtures = (3 * mixtures + 2 * torch.randn_like(mixtures)).softmax(dim=1)
        features, changes = {}, {}
        for view, each in real.features.items():
            x = mixtures @ each.values()
            features[view] = x + 0.3 * x.std(dim=0) * torch.randn_like(x)
            changes[view] = real.changes[view].values()[torch.arange(len(x)) % len(real)]
        rows = Rows.of(labels, features, changes)
        rows, summed = rows[range(2 * in_rows)], rows[range(2 * in_rows, len(rows))]
        folded = {view: summed.sums(view) for view in features}
        statistics = Statistics(dict(Counter(labels.values())), rows, folded)
        held["all"] = revising.refitted(expert, statistics, labels)[0]
        transaction.save("mixed classes")


def experts(folder):
    """Images a second for 200 at 112 px, shuffled over experts that each have their own adapter."""
    data, models = load("cifar100", "train").per_class(6), {}
    for count in (1, 200):
        model = models[count] = Model(folder / str(count), image_size=112)
        model.learn(*data.in_groups(10)[0], task="0", adapter="sign-rkr", epochs=1)
        if len(model.info().experts) < count:
            _copy_first_expert(model, count, data)
    asked, reached = data.images[::3], {}

    def predict(name, model, fast):
        reached[name] = len({each.task for each in model.predict(asked, fast=fast)})

    rivals = {
        (name := f"{count}{', fast' * fast}"): partial(predict, name, model, fast)
        for fast in (False, True)
        for count, model in models.items()
    }
    return rates(len(asked), rivals) | {"experts reached": reached}


def _copy_first_expert(model, count, data):
    """The copies' adapters are untrained, which costs the same. Each is routed three images."""
    with repository_of(model).transaction() as transaction:
        held, backbone = transaction.method.ensemble.experts, transaction.method.backbone
        for number in range(len(held), count):
            adapter = ADAPTERS["sign-rkr"](
                backbone, generator=torch.Generator().manual_seed(number)
            )
            pixels = pixels_of(data.images[3 * number : 3 * number + 3], backbone.image_size)
            routing = backbone.summary(backbone.shared(pixels))
            density = Density.fit(Sums.of(routing, [""] * 3))
            name = str(number)
            held[name] = replace(held["0"], name=name, weights=adapter.pack(), density=density)
        transaction.save("copied experts")


def _compiled(model, data):
    """So that what a first `predict` prepares is not counted."""
    one = Set(data.images[:1], data.labels[:1])
    budwood("predict", model, as_parquet(one, model.parent / "one.parquet"))
    return model


if __name__ == "__main__":
    run([updates, lesson, images, classes, experts], __doc__)
