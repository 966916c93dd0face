"""The accuracy figures of docs/results.md. Each scenario prints one line of JSON."""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from remembering import remember_frozen_outputs
from sets import Set, changed, load, other_camera

from budwood import Model
from budwood.experts import policy

DOMAINS = ("mnist", "gtsrb", "textures", "cifar100", "tiny-imagenet")


class Run:
    def __init__(self, folder, validation, seed):
        self.folder, self.validation, self.seed = Path(folder), validation, seed

    def model(self, name, size, **options):
        return Model(self.folder / name, image_size=size, **options)

    def data(self, name, train_images, test_images=10_000):
        """For tuning, the images after the training ones stand in for the test split."""
        train = load(name, "train")
        if self.validation:
            train_images = min(train_images, len(train.labels) * 3 // 4)
            test = train.at_most(min(test_images, 1000), skip=train_images)
        else:
            test = load(name, "test").at_most(test_images)
        return train.at_most(train_images), test

    def learn(self, model, parts, **options):
        updates = [model.learn(*part, seed=self.seed, **options) for part in parts]
        return {
            "experts": [(e.adapter, e.adapter_bytes) for e in model.info().experts],
            "why": [event.reason for update in updates for event in update.events],
            "bytes on disk": sum(f.stat().st_size for f in self.folder.rglob("*") if f.is_file()),
        }


def score(model, test, task=None):
    predictions = model.predict(test.images, task=task, top=1)
    right = [p.label == label for p, label in zip(predictions, test.labels, strict=True)]
    unknown = [p.unknown for p in predictions]
    return {"accuracy": round(np.mean(right), 4), "unknown": round(np.mean(unknown), 4)}


def in_updates(run, name, images, size, classes, adapter=None, test_images=10_000):
    train, test = run.data(name, images, test_images)
    model = run.model("model", size)
    return run.learn(model, train.in_groups(classes), adapter=adapter) | score(model, test)


def five_tasks(run, reduced=False):
    """With `reduced`, every image is 32 px first, so that resolution cannot give a domain away.

    The router reads no adapter, so that run trains none.
    """
    model, tests, results = run.model("model", 112), {}, {}
    for name in DOMAINS:
        train, tests[name] = run.data(name, 1000, 500)
        if reduced:
            shrink = partial(Image.Image.resize, size=(32, 32))
            train, tests[name] = changed(train, shrink), changed(tests[name], shrink)
        results[name] = run.learn(model, [train], task=name, adapter="head" if reduced else None)
    for name, test in tests.items():
        results[name] |= {"named": score(model, test, name), "routed": score(model, test)}
    return results


def domain_stream(run):
    """Four domains, a few classes at a time. The second half of CIFAR-100 comes last."""
    data = {name: run.data(name, 1000, 500) for name in ("cifar100", "gtsrb", "mnist", "textures")}
    few = {"cifar100": 5, "gtsrb": 5, "mnist": 2, "textures": 2}
    groups = {name: train.in_groups(few[name]) for name, (train, _) in data.items()}
    segments = [
        ("cifar100", groups["cifar100"][:10]),
        *((name, groups[name]) for name in ("gtsrb", "mnist", "textures")),
        ("cifar100", groups["cifar100"][10:]),
    ]
    segments = [(name, sum(parts, Set([], []))) for name, parts in segments]
    untold, told = run.model("untold", 112), run.model("told", 112)
    update = untold.stream(*sum((part for _, part in segments), Set([], [])), seed=run.seed)
    for name, part in segments:
        told.stream(*part, task=name, seed=run.seed)
    return {
        "experts": [(e.adapter, len(e.classes)) for e in untold.info().experts],
        "why": [(e.expert, e.classes[0], e.images, e.reason) for e in update.events],
        "untold": {name: score(untold, test) for name, (_, test) in data.items()},
        "told": {name: score(told, test) for name, (_, test) in data.items()},
    }


def unknown(run):
    """Each domain taught alone, in two updates of 30% of its classes, and shown the others."""
    data, results = {name: run.data(name, 1000, 300) for name in DOMAINS}, {}
    for name, (train, test) in data.items():
        model = run.model(name, 112)
        updates = train.in_groups(len(train.classes) * 3 // 10)[:2]
        run.learn(model, updates)
        taught = np.isin(test.labels, model.info().classes)
        levels = {
            other: np.array([each.unknown_level for each in model.predict(shown.images)])
            for other, (_, shown) in data.items()
        }
        untaught, levels[name] = levels[name][~taught], levels[name][taught]
        results[name] = {"auroc": round(np.mean(untaught[:, None] > levels[name]), 3)} | {
            rate: {other: round(np.mean(levels[other] > 1 - rate), 3) for other in data}
            for rate in (0.05, 0.1)
        }
    return results


def later_camera(run):
    """Half the classes, then the rest through a camera that is dimmer, tinted and noisier."""
    camera, results = other_camera(np.random.default_rng(run.seed)), {}
    for name in ("textures", "gtsrb", "tiny-imagenet", "cifar100"):
        train, test = run.data(name, 1000, 600)
        old, new = train.in_groups((len(train.classes) + 1) // 2)
        model, test = run.model(name, 112), test.of_classes(old.classes)
        results[name] = run.learn(model, [old, changed(new, camera)]) | {
            "first camera": score(model, test),
            "later camera": score(model, changed(test, camera)),
        }
    return results


def forgetting(run):
    """A class that swamps the others is learned and forgotten."""
    train, test = run.data("cifar10", 1800, 500)
    model, more = run.model("model", 56), train.at_most(1500, skip=300).images
    run.learn(model, [train.at_most(300)], adapter="head")
    before = score(model, test)
    run.learn(model, [Set(more, ["misc"] * len(more))])
    model.forget("misc")
    return {"before": before, "after": score(model, test)}


def patches(run, name, classes):
    train, test = load(name, "train"), load(name, "test")
    if run.validation:
        train, test = train.per_class(10**6, skip=50), train.per_class(50)
    model, start = run.model("model", None, backbone="patches"), time.process_time()
    model.stream(*sum(train.in_groups(classes), Set([], [])), seed=run.seed)
    return {"cpu seconds": round(time.process_time() - start)} | score(model, test)


def exported(run):
    """The export's example beside `predict`, on 200 photographs cut to other shapes than square."""
    model, random, paths = run.model("model", 112), np.random.default_rng(run.seed), []
    for name, adapter in (("textures", "sign-rkr"), ("tiny-imagenet", "head")):
        train, test = run.data(name, 300, 100)
        run.learn(model, [train], task=name, adapter=adapter)
        for image in test.images:
            size = (640, int(random.integers(300, 560)))[:: random.choice((1, -1))]
            paths.append(str(run.folder / f"{len(paths)}.jpg"))
            ImageOps.fit(Image.open(io.BytesIO(image)).convert("RGB"), size).save(paths[-1])
    model.export(run.folder / "export")
    lines = subprocess.check_output([sys.executable, run.folder / "export" / "example.py", *paths])
    pairs = list(zip(map(json.loads, lines.splitlines()), model.predict(paths), strict=True))
    return {
        "photos": len(pairs),
        **{f: sum(a[f] == getattr(b, f) for a, b in pairs) for f in ("label", "task", "unknown")},
        "largest score difference": max(abs(a["score"] - b.score) for a, b in pairs),
        "bytes": (run.folder / "export" / "model.onnx").stat().st_size,
    }


gtsrb = partial(in_updates, name="gtsrb", images=43 * 60, size=84)
cifar100 = partial(in_updates, name="cifar100", images=100 * 50, size=168, test_images=3000)
SCENARIOS = {
    "gtsrb": partial(gtsrb, classes=43),
    "gtsrb-head": partial(gtsrb, classes=43, adapter="head"),
    "gtsrb-steps": partial(gtsrb, classes=11),
    "cifar100": partial(cifar100, classes=100),
    "cifar100-head": partial(cifar100, classes=100, adapter="head"),
    "cifar100-steps": partial(cifar100, classes=10),
    "cifar100-steps-head": partial(cifar100, classes=10, adapter="head"),
    "five-tasks": five_tasks,
    "five-tasks-32px": partial(five_tasks, reduced=True),
    "domain-stream": domain_stream,
    "unknown": unknown,
    "later-camera": later_camera,
    "forgetting": forgetting,
    "exported": exported,
    "patches-mnist": partial(patches, name="mnist", classes=2),
    "patches-cifar10": partial(patches, name="cifar10", classes=2),
    "patches-cifar100": partial(patches, name="cifar100", classes=5),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS)
    parser.add_argument("--validation", action="store_true", help="leave the test split alone")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-trials", action="store_true", help="try no adapter")
    parser.add_argument("--keep", type=Path, help="a folder to leave the models in")
    options = parser.parse_args()
    if options.no_trials:
        policy.FEWEST_TO_TRAIN = sys.maxsize
    remember_frozen_outputs()
    for name in options.scenarios:
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.keep / name if options.keep else scratch
            result = SCENARIOS[name](Run(folder, options.validation, options.seed))
        print(
            json.dumps({"scenario": name, "threads": torch.get_num_threads(), **result}), flush=True
        )


if __name__ == "__main__":
    main()
