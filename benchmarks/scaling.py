"""How time and memory grow with updates, images, experts and classes."""

import statistics
import time
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from measure import peak_megabytes, race, run, seconds
from sets import Set, load, pixels_of

from budwood import Model
from budwood.adapters import ADAPTERS
from budwood.experts.density import Density
from budwood.experts.sums import Sums
from budwood.model import repository_of

# The cheaper the backbone, the less it hides of any cost that grows.
SMALL_BACKBONE = "timm/resnet18.a1_in1k"
budwood = partial(peak_megabytes, "-m", "budwood")


def as_parquet(data, path):
    pq.write_table(pa.table({"image": data.images, "label": data.labels}), path, row_group_size=100)
    return path


def updates(folder):
    """Seconds for an update of 20 images of the same ten classes: medians of nine updates."""
    data = load("cifar10", "train").per_class(1100)
    by_class = [part.images for part in data.in_groups(1)]

    def learn(model, number):
        images = [image for images in by_class for image in images[2 * number : 2 * number + 2]]
        model.learn(images, [name for name in data.classes for _ in range(2)])

    young, old = (Model(folder / n, backbone=SMALL_BACKBONE, image_size=64) for n in "ab")
    for model, count in ((young, 5), (old, 495)):
        for number in range(count):
            learn(model, number)
    times = [
        (seconds(partial(learn, young, 5 + n)), seconds(partial(learn, old, 495 + n)))
        for n in range(9)
    ]
    tenth, five_hundredth = map(statistics.median, zip(*times, strict=True))
    return {"update 10": round(tenth, 3), "update 500": round(five_hundredth, 3)}


def images(folder):
    """Each command's peak megabytes, on CIFAR-10 at 64 px, two classes at a time."""
    results, options = {}, ("--backbone", SMALL_BACKBONE, "--image-size", 64)
    for count in (2_000, 20_000):
        data = sum(load("cifar10", "train").at_most(count).in_groups(2), Set([], []))
        path = as_parquet(data, folder / f"{count}.parquet")
        results[count] = {
            "learn": budwood("learn", folder / f"learn{count}", path, *options),
            "stream": budwood("stream", folder / f"stream{count}", path, *options),
            "predict": budwood("predict", folder / "learn2000", path),
        }
    return results


def experts(folder):
    """Predicting 600 images at 112 px, with so many experts that each has its own sign-rkr."""
    data = load("cifar100", "train").per_class(6)
    path, results = as_parquet(data, folder / "images.parquet"), {}
    model = Model(folder / "model", image_size=112)
    model.learn(*data.in_groups(10)[0], task="0", adapter="sign-rkr", epochs=1)
    for count in (1, 20, 200):
        _copy_first_expert(model, count, data)
        taken = race({"predict": partial(model.predict, path)}, rounds=1)["predict"]
        results[count] = {
            "megabytes": budwood("predict", folder / "model", path),
            "images a second": round(len(data.images) / taken, 1),
            "experts reached": len({prediction.task for prediction in model.predict(path)}),
        }
    return results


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


def classes(folder):
    """The same 3,000 images at 56 px as 10 classes, and as 1,000 arbitrary ones."""
    data, results = load("cifar100", "train").per_class(30), {}
    for count in (10, 1000):
        labels = [str(row % count) for row in range(len(data.images))]
        path, model = (
            as_parquet(Set(data.images, labels), folder / "images.parquet"),
            folder / str(count),
        )
        commands = {
            "learn": ("learn", model, path, "--image-size", 56, "--adapter", "head"),
            "predict": ("predict", model, path),
        }
        for name, arguments in commands.items():
            start, peak = time.perf_counter(), budwood(*arguments)
            taken = round(time.perf_counter() - start, 1)
            results[f"{name} {count}"] = {"seconds": taken, "megabytes": peak}
    return results


if __name__ == "__main__":
    run([updates, images, experts, classes], __doc__)
