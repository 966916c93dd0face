"""Pictures with boxes, as `Model.learn` takes them: the pictures, and a list of boxes each."""

import os
import random
from pathlib import Path

from budwood.data import Preprocessing, open_labelled, read_frame

AQUARIUM_PICTURES = 120


def load(name, purpose):
    """`name` is `bccd`, or the folder of Roboflow's aquarium."""
    folder = Path(os.environ["BUDWOOD_DATA"], name)
    samples = list(open_labelled(folder, purpose=purpose).boxed)
    if purpose == "learn" and len(samples) > AQUARIUM_PICTURES:
        samples = random.Random(0).sample(samples, AQUARIUM_PICTURES)
    frames = [read_frame(sample, Preprocessing(1)) for sample in samples]
    boxes = [[{"box": box[:4], "label": box.label} for box in frame.boxes] for frame in frames]
    return [frame.image for frame in frames], boxes
