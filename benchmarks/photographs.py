"""Photographs taught one class at a time, beside retraining on everything and frozen rivals.

Each run prints one line of JSON. A seed sets the order of the classes and every random choice.
"""

import argparse
import json
import random
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rivals
from remembering import remember_frozen_outputs
from sets import changed, load, other_camera

from budwood import Model

CARTONS = ("Alpro", "Arla", "Bravo", "Garant", "God-Morgon", "Oatly", "Tropicana", "Valio", "Yoggi")


class Job(NamedTuple):
    source: str
    train: int  # images a class
    test: int
    size: int = 224
    keep: int = 10


JOBS = {
    "gtsrb": Job("gtsrb", 60, 20, size=84),
    "cartons": Job("grocery", 10, 10),
    "grocery": Job("grocery", 10, 10),
    "blood": Job("blood", 40, 40, keep=20),
    "coffee": Job("coffee", 40, 40, keep=20),
    "tiles": Job("tiles", 60, 40, keep=20),
}


def split(name, validation):
    """For tuning, the images after the training ones stand in for the test split."""
    job = JOBS[name]
    train, test = load(job.source, "train"), load(job.source, "test").per_class(job.test)
    if validation:
        test = train.per_class(job.test, skip=job.train)
    parts = train.per_class(job.train), test
    if name == "cartons":
        cartons = [label for label in train.classes if label.split("/")[1].startswith(CARTONS)]
        return [part.of_classes(cartons) for part in parts]
    return parts


def ours(train, test, job, seed, *, stepwise, keep=None, adapter=None, camera=False, **model):
    classes = train.classes
    random.Random(seed).shuffle(classes)
    lessons = [train.of_classes([name]) for name in classes] if stepwise else [train]
    with tempfile.TemporaryDirectory() as folder:
        model, trials = Model(folder, image_size=job.size, **model), []
        start = time.process_time()
        for lesson in lessons:
            update = model.learn(*lesson, keep=keep and job.keep, adapter=adapter, seed=seed)
            trials += [event.reason for event in update.events if "adapter took" in event.reason]
        taken = time.process_time() - start
        predictions = model.predict(test.images, top=1)
        right = np.array([p.label for p in predictions]) == test.labels
        sure = right[np.array([p.score for p in predictions]) > 0.9]
        result = {
            "accuracy": right.mean(),
            "classes alike": np.mean([right[np.equal(test.labels, c)].mean() for c in classes]),
            "cpu seconds": round(taken),
            "held out": [update.holdout_accuracy, update.holdout_interval, update.holdout_images],
            "right of those above 0.9": [int(sure.sum()), len(sure)],
            "unknown": np.mean([p.unknown for p in predictions]),
            "adapters": [expert.adapter for expert in model.info().experts],
            "trials": trials,
        }
        if camera:
            dimmer = changed(test, other_camera(np.random.default_rng(0), noise=0))
            result["other camera"] = model.evaluate(*dimmer).accuracy
    return result


def halved(train, test, job, seed):
    """At half the size, where a model errs more, and so should be less sure."""
    return ours(train, test, job._replace(size=job.size // 2), seed, stepwise=False)


def rare(train, test, job, seed):
    """Every other class has two pictures."""
    few = train.classes[seed % 2 :: 2]
    many = [name for name in train.classes if name not in few]
    with tempfile.TemporaryDirectory() as folder:
        model = Model(folder, image_size=job.size)
        lesson = train.of_classes(few).per_class(2, skip=2 * seed) + train.of_classes(many)
        model.learn(*lesson, adapter="head")
        recall = [model.evaluate(*test.of_classes(classes)).accuracy for classes in (few, many)]
    return dict(zip(("rare", "common"), recall, strict=True))


METHODS = {
    "one-by-one": partial(ours, stepwise=True),
    "keep": partial(ours, stepwise=True, keep=True),
    "at-once": partial(ours, stepwise=False),
    "camera": partial(ours, stepwise=False, adapter="head", camera=True),
    "halved": halved,
    "rare": rare,
    "class-means": rivals.class_means,
    "logistic": rivals.logistic,
    "logistic-views": rivals.logistic_on_views,
    "ranpac": rivals.ranpac,
    "retrained": rivals.retrained,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--validation", action="store_true", help="leave the test split alone")
    parser.add_argument("--out", type=Path, help="a file to add the lines to, and to resume from")
    parser.add_argument("--timed", action="store_true", help="share no work between the runs")
    options = parser.parse_args()
    lines = options.out.read_text().splitlines() if options.out and options.out.exists() else []
    done = {(run["job"], run["method"], run["seed"]) for run in map(json.loads, lines)}
    known = {} if options.timed else remember_frozen_outputs()
    for name in options.jobs:
        train, test = split(name, options.validation)
        for method in options.methods:
            for seed in (seed for seed in options.seeds if (name, method, seed) not in done):
                run = {"job": name, "method": method, "seed": seed}
                run |= METHODS[method](train, test, JOBS[name], seed)
                line = json.dumps({k: run[k] for k in run if options.timed or k != "cpu seconds"})
                print(line, flush=True)
                if options.out:
                    with options.out.open("a") as file:
                        print(line, file=file)
        if name != "cartons":  # which are among the groceries
            known.clear()


if __name__ == "__main__":
    main()
