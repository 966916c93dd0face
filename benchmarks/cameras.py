"""Classes taught through one real camera and tested through another, beside two simple rivals.

Each run prints one line of JSON. Nothing in it is random, and no adapter is tried on so few images.
"""

import argparse
import json
import tempfile
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import rivals
from remembering import remember_frozen_outputs
from sets import cameras_of, load

from budwood import Model

JOB = SimpleNamespace(size=168)
CAMERAS = ("amazon", "caltech", "webcam")


def through(name, split, camera_of):
    """Each class's pictures from the camera that `camera_of` gives for its name."""
    data = load(name, split)
    pairs = zip(data.labels, cameras_of(name, split), strict=True)
    return data.where(camera == camera_of(label) for label, camera in pairs)


def scenarios(split):
    """Each has its lessons, and a test."""
    classes = load("offices", "train").classes

    def offices(split, cameras):
        return through("offices", split, dict(zip(classes, cameras, strict=True)).get)

    for a, b in permutations(CAMERAS, 2):
        lessons = offices("train", [a] * 5 + [b] * 5).in_groups(5)
        yield "crossed", [a, b], lessons, offices(split, [b] * 5 + [a] * 5)
    for first, camera in enumerate(CAMERAS):
        own, *others = (np.resize(np.roll(CAMERAS, first + step), 10) for step in range(3))
        tests = [offices(split, cameras) for cameras in others]
        yield "one for each class", [own[0]], [offices("train", own)], tests[0] + tests[1]
        if split == "test":
            alike = [camera] * 10
            yield "one camera", [camera], [offices("train", alike)], offices(split, alike)
    taught = through("trap", "train", lambda label: "night" if label == "trap/fox" else "day")
    lessons = [taught.where(np.equal(taught.labels, "trap/fox") == late) for late in (False, True)]
    yield "night deer", [], lessons, through("trap", split, {"trap/deer": "night"}.get)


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
    split = "train" if parser.parse_args().validation else "test"
    remember_frozen_outputs()
    for name, cameras, lessons, test in scenarios(split):
        run = {"scenario": name, "cameras": cameras, "images": len(test.labels)} | ours(
            lessons, test
        )
        for rival in (rivals.class_means, rivals.logistic):
            run[rival.__name__] = rival(sum(lessons[1:], lessons[0]), test, JOB, 0)["accuracy"]
        print(json.dumps(run), flush=True)


if __name__ == "__main__":
    main()
