"""Scenes whose subjects are known: real textures on a real photograph, as pictures or as video."""

from functools import cache

import av
import numpy as np
import skimage.data
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

TINTS = {"brick": (1, 0.3, 0.2), "grass": (0.2, 1, 0.3), "gravel": (0.3, 0.4, 1)}


@cache
def _photo(name):
    return Image.fromarray(getattr(skimage.data, name)())


def subject(name, side, number=0):
    left, top = np.random.default_rng(number).integers(0, 400, 2)
    grey = np.asarray(_photo(name).crop((left, top, left + 64, top + 64)).resize((side, side)))
    return Image.fromarray(((grey[..., None] / 2 + 127) * TINTS[name]).astype(np.uint8))


def scene(subjects, size=(160, 120), number=0):
    """`subjects` are records with a square `box` and a `label`."""
    image = _photo("moon").resize(size).convert("RGB")
    for at, each in enumerate(subjects):
        left, top, right, _ = each["box"]
        image.paste(subject(each["label"], right - left, 10 * number + at), (left, top))
    return image


def boxed(count, classes=("brick", "grass"), skip=0, size=(160, 120), side=36):
    """Pictures with one subject of each class, side by side, and their boxes."""
    images, boxes, lane = [], [], size[0] // len(classes)
    for number in range(skip, skip + count):
        random, own = np.random.default_rng(number), []
        for at, label in enumerate(random.permutation(classes).tolist()):
            left = at * lane + int(random.integers(2, lane - side - 2))
            top = int(random.integers(2, size[1] - side - 2))
            own.append({"box": (left, top, left + side, top + side), "label": label})
        images.append(scene(own, size, number))
        boxes.append(own)
    return images, boxes


def passing(visits, seconds, rate=10, size=(160, 120), side=28):
    """Frames. A visit is a label, a start and an end, and crosses the scene in its own lane."""
    for time in np.arange(seconds * rate) / rate:
        subjects = []
        for lane, (label, start, end) in enumerate(visits):
            if start <= time < end:
                left, top = (
                    int((size[0] - side) * (time - start) / (end - start)),
                    8 + lane % 2 * 64,
                )
                subjects.append({"box": (left, top, left + side, top + side), "label": label})
        yield scene(subjects, size)


def write_clip(path, frames, rate=10, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "18"})
        for number, image in enumerate(frames):
            if not number:
                stream.width, stream.height = image.size
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return path


def coco_ap50(true, found, classes):
    """By class, for lists of boxes by picture."""

    def records(pictures):
        boxes = [(at, box) for at, own in enumerate(pictures) for box in own]
        return [
            {"id": number, "image_id": at, "category_id": classes.index(b.label), "score": b.score}
            | {"bbox": [b.left, b.top, b.right - b.left, b.bottom - b.top], "area": 1, "iscrowd": 0}
            for number, (at, b) in enumerate(boxes, start=1)
        ]

    truth = COCO()
    truth.dataset = {"info": {}, "annotations": records(true)}
    truth.dataset["images"] = [{"id": at} for at in range(len(true))]
    truth.dataset["categories"] = [{"id": at} for at in range(len(classes))]
    truth.createIndex()
    judge = COCOeval(truth, truth.loadRes(records(found)), "bbox")
    judge.evaluate()
    judge.accumulate()
    return dict(zip(classes, judge.eval["precision"][0, :, :, 0, -1].mean(0), strict=True))
