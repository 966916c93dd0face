"""Finding subjects: from boxes, one class at a time, and by motion. See docs/subjects.md.

python benchmarks/subjects.py boxes bccd --image-size 112
python benchmarks/subjects.py lessons bccd --image-size 112
python benchmarks/subjects.py motion --background CLIP
python benchmarks/subjects.py speed --background CLIP
"""

import argparse
import io
import itertools
import resource
import tempfile
import time
from pathlib import Path
from statistics import fmean

import av
import numpy as np
import sets
from PIL import Image
from subjects_sets import load

from budwood import Model

FRAME, SUBJECT, RATE = (1920, 1080), (240, 180), 25


def show(name, evaluation):
    classes = {label: f"{result.ap50:.1%}" for label, result in evaluation.per_class.items()}
    print(
        f"{name}: AP50 {evaluation.ap50:.1%} {classes}, count off by {evaluation.count_error:.1f}"
    )


def boxes(new_model, arguments):
    train, test = load(arguments.data, "learn"), load(arguments.data, "evaluate")
    model, began = new_model(), time.process_time()
    model.learn(*train, adapter="head")
    learned = time.process_time()
    show("All classes at once", model.evaluate(*test))
    asked = time.process_time()
    model.predict(test[0][:8])
    each = (time.process_time() - asked) / 8
    print(f"CPU seconds: {learned - began:.0f} to learn, {each:.2f} a picture")


def lessons(new_model, arguments):
    """Each lesson has the same pictures, in which only its own class is boxed."""
    (images, marks), test = load(arguments.data, "learn"), load(arguments.data, "evaluate")
    classes = sorted({record["label"] for records in marks for record in records})
    model, order = new_model(), classes[::-1] if arguments.reverse else classes
    for label in order:
        own = [[record for record in records if record["label"] == label] for records in marks]
        model.learn(images, own, adapter="head")
    show(", then ".join(order), model.evaluate(*test))


def camera(arguments, visits, seconds, rate):
    """A fixed camera's real view, with fresh noise, across which test pictures of `trap` slide."""
    with av.open(arguments.background) as clip:
        view = next(clip.decode(video=0)).to_image().resize(FRAME, Image.Resampling.BICUBIC)
    random = np.random.default_rng(0)
    noise = random.integers(-4, 5, (FRAME[1] + 64, FRAME[0], 1), np.int16)
    for number in range(round(seconds * rate)):
        frame = view.copy()
        for picture, start, end, top in visits:
            if start <= number / rate < end:
                frame.paste(
                    picture, (round(300 + 900 * (number / rate - start) / (end - start)), top)
                )
        shift = random.integers(64)
        yield (np.asarray(frame) + noise[shift : shift + FRAME[1]]).clip(0, 255).astype(np.uint8)


def write_clip(path, frames, rate):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "superfast", "crf": "23"})
        stream.width, stream.height = FRAME
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def animals(new_model, count):
    model, test = new_model(), sets.load("trap", "test").at_most(count)
    model.learn(*sets.load("trap", "train").per_class(15), adapter="head")
    pictures = [
        Image.open(io.BytesIO(image)).convert("RGB").resize(SUBJECT) for image in test.images
    ]
    return model, pictures, test.labels


def motion(new_model, arguments):
    """Each animal is in one frame of a clip, at 1 frame a second, with empty frames between."""
    model, pictures, labels = animals(new_model, 100)
    tops = itertools.cycle(range(50, 850, 190))
    visits = [
        (p, 2 * at + 1 - at % 7 / 7, 2 * at + 2 - at % 7 / 7, next(tops))
        for at, p in enumerate(pictures)
    ]
    clip = write_clip(
        f"{arguments.folder}/clip.mp4", camera(arguments, visits, 2 * len(visits), 1), 1
    )
    records = model.predict(clip, motion=True, fps=1)
    empty, frames = records[::2], records[1::2]
    answers = {
        "crops": [[each.label] for each in model.predict(pictures)],
        "whole frames": [[each.label] for each in frames],
        "motion, as the only subject": [[s.label for s in each.subjects] for each in frames],
    }
    for name, found in answers.items():
        print(f"{name}: {fmean(a == [b] for a, b in zip(found, labels, strict=True)):.1%}")
    print("Subjects in the empty frames:", sum(len(each.subjects) for each in empty))


def speed(new_model, arguments):
    """A visit of 2 seconds in every 10. The clip is read three times, to show the memory."""
    model, pictures, labels = animals(new_model, 4)
    visits = [(p, 10 * at + 4, 10 * at + 6, 200 * at + 50) for at, p in enumerate(pictures[:3])]
    clip = write_clip(f"{arguments.folder}/clip.mp4", camera(arguments, visits, 30, RATE), RATE)
    model.predict(pictures[0], fast=True)
    for _ in range(3):
        began = time.process_time()
        found = [(v.label, v.start, v.end) for v in model.visits(clip, fast=True)]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        print(f"{(time.process_time() - began) / 30:.2f} CPU seconds a second; peak {peak:.0f} MB")
    print("Visits:", found, "Truth:", labels[:3])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["boxes", "lessons", "motion", "speed"])
    parser.add_argument("data", nargs="?", help="bccd, or the aquarium's folder")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--reverse", action="store_true", help="the order of the lessons")
    parser.add_argument("--background", help="a clip, whose first frame is the camera's view")
    arguments, numbers = parser.parse_args(), itertools.count()
    with tempfile.TemporaryDirectory() as arguments.folder:

        def new_model():
            return Model(
                Path(arguments.folder, str(next(numbers))), image_size=arguments.image_size
            )

        globals()[arguments.what](new_model, arguments)


if __name__ == "__main__":
    main()
