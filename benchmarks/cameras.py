"""Classes taught through one real camera and tested through another, beside two simple rivals.

Each run prints one line of JSON. Nothing in it is random, and no adapter is tried on so few images.
"""

import argparse
import json
import random
import tempfile
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import rivals
from remembering import remember_frozen_outputs
from sets import Set, cameras_of, load

from budwood import Model

JOB = SimpleNamespace(size=168)
TAUGHT, TESTED = 8, 13  # pictures of each class through each camera


def by_camera(name, split):
    data, cameras = load(name, split), np.array(cameras_of(name, split))
    return {camera: data.where(cameras == camera) for camera in sorted(set(cameras.tolist()))}


def drawn_from(folder):
    """Both splits of the whole of Office-Caltech, which has a fourth camera."""
    train, test = {}, {}
    for camera in sorted(path for path in folder.iterdir() if path.is_dir()):
        paths = sorted(camera.glob("*/*.jpg"))
        random.Random(0).shuffle(paths)
        data = Set([path.read_bytes() for path in paths], [path.parent.name for path in paths])
        train[camera.name], test[camera.name] = (
            data.per_class(TAUGHT),
            data.per_class(TESTED, TAUGHT),
        )
    return train, test


def through(sets, camera_of):
    """Each class's pictures from the camera that is given for it."""
    return sum((sets[camera].of_classes([name]) for name, camera in camera_of), Set([], []))


def offices(train, test):
    """Each scenario has its lessons, and a test."""
    cameras, classes = list(train), next(iter(train.values())).classes

    def seen(sets, cameras):
        return through(sets, zip(classes, cameras, strict=True))

    for a, b in permutations(cameras, 2):
        lessons = seen(train, [a] * 5 + [b] * 5).in_groups(5)
        yield "crossed", [a, b], lessons, seen(test, [b] * 5 + [a] * 5)
    for first, camera in enumerate(cameras):
        own, *others = (np.resize(np.roll(cameras, first + n), 10) for n in range(len(cameras)))
        asked = sum((seen(test, each) for each in others), Set([], []))
        yield "one for each class", [own[0]], [seen(train, own)], asked
        if test is not train:
            yield "one camera", [camera], [train[camera]], test[camera]


def trap(train, test):
    day = through(train, [(f"trap/{name}", "day") for name in ("deer", "squirrel", "turkey")])
    night = through(train, [("trap/fox", "night")])
    yield "night deer", [], [day, night], through(test, [("trap/deer", "night")])


def splits(name, validation):
    train = by_camera(name, "train")
    return train, train if validation else by_camera(name, "test")


def ours(lessons, test):
    with tempfile.TemporaryDirectory() as folder:
        model = Model(folder, image_size=JOB.size)
        for lesson in lessons:
            update = model.learn(*lesson, adapter="head")
        answers = list(zip(model.predict(test.images, top=1), test.labels, strict=True))
        adapted = model.adapt(test.images).saved
        after = [each.label for each in model.predict(test.images, top=1)]
        return {
            "accuracy": np.mean([each.label == label for each, label in answers]),
            "sure and wrong": sum(
                p.label != y and p.score > 0.9 and not p.unknown for p, y in answers
            ),
            "experts": len(model.info().experts),
            "names a setting": any("setting" in note for note in update.notes),
            "adapted": adapted,
            "after adapt": np.equal(after, test.labels).mean(),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true", help="leave the test split alone")
    parser.add_argument("--whole", type=Path, help="a copy of Office-Caltech to draw from instead")
    options = parser.parse_args()
    if options.whole:
        scenarios = [*offices(*drawn_from(options.whole))]
    else:
        scenarios = [
            *offices(*splits("offices", options.validation)),
            *trap(*splits("trap", options.validation)),
        ]
    remember_frozen_outputs()
    for name, cameras, lessons, test in scenarios:
        run = {"scenario": name, "cameras": cameras, "images": len(test.labels)} | ours(
            lessons, test
        )
        for rival in (rivals.class_means, rivals.logistic):
            run[rival.__name__] = rival(sum(lessons[1:], lessons[0]), test, JOB, 0)["accuracy"]
        print(json.dumps(run), flush=True)


if __name__ == "__main__":
    main()
