"""How time and memory grow with updates, images and experts."""

from dataclasses import replace
from functools import partial

import torch
from measure import peak_megabytes, race, rates, run
from sets import Set, as_parquet, load, pixels_of

from budwood import Model
from budwood.adapters import ADAPTERS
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
    return results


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
    run([updates, images, experts], __doc__)
