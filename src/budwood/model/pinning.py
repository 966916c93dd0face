"""A test set that the model keeps, and that each of its later revisions is scored on."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse
from statistics import fmean

import numpy as np
import torch
from PIL import Image

from budwood.data import Decoded, digest_of
from budwood.errors import ModelError
from budwood.model.asking.taught import Taught
from budwood.model.methods.base import Method, batch_of
from budwood.model.reading import in_batches
from budwood.progress import Progress, track
from budwood.store import Manifest, TensorFile
from budwood.store.manifest import PinnedRecord
from budwood.store.roles import PINNED
from budwood.store.schema import check


def pinned(images: Iterable[Decoded], task: str | None) -> PinnedRecord | None:
    """As PNG, so that a score is the one that `evaluate` gives."""
    content, ends, labels = io.BytesIO(), [], []
    for image in images:
        Image.fromarray(np.asarray(image.pixels)).save(content, "PNG")
        ends.append(content.tell())
        labels.append(str(image.label))
    if not labels:
        return None
    png = torch.frombuffer(content.getbuffer(), dtype=torch.uint8)
    file = TensorFile.of({"png": png, "ends": torch.tensor(ends)})
    return PinnedRecord(file=file, labels=labels, task=task)


def without(manifest: Manifest, is_gone: Callable[[Decoded], bool]) -> PinnedRecord | None:
    if not manifest.pinned:
        return None
    images = list(_images(manifest.pinned, manifest.image_size))
    if not any(map(is_gone, images)):
        return manifest.pinned
    return pinned(filterfalse(is_gone, images), manifest.pinned.task)


def scored(manifest: Manifest, method: Method, progress: Progress) -> PinnedRecord:
    """On the images of its classes that it was not taught."""
    assert manifest.pinned is not None
    task, taught = manifest.pinned.task, Taught(method)
    classes = set(manifest.contents.classes(task))
    images = _images(manifest.pinned, manifest.image_size)
    images = track(images, "Scoring the pinned images", len(manifest.pinned.labels), progress)
    asked = (image for image in images if image.label in classes and image not in taught)
    right = defaultdict(list)
    for batch in in_batches(asked, method.batch_size):
        for image, answer in zip(batch, method.answer(batch_of(batch), task), strict=True):
            label = answer.classes[int(answer.probabilities.argmax())]
            right[str(image.label)].append(label == image.label)
    every = [each for own in right.values() for each in own]
    per_class = {name: fmean(own) for name, own in right.items()}
    scores = {"accuracy": fmean(every) if every else None, "per_class": per_class}
    return manifest.pinned.model_copy(update=scores)


def _images(record: PinnedRecord, size: int) -> Iterator[Decoded]:
    sizes = {"images": len(record.labels)}
    tensors = record.file.load(lambda tensors: check(tensors, PINNED, sizes))
    content, ends = tensors["png"].numpy().tobytes(), tensors["ends"].tolist()
    for label, start, end in zip(record.labels, [0, *ends], ends, strict=False):
        try:
            image = Image.open(io.BytesIO(content[start:end]), formats=["PNG"])
            if (image.mode, image.size) != ("RGB", (size, size)):
                raise OSError("it is not of the model's size")
            pixels = np.asarray(image)
        except (OSError, Image.DecompressionBombError) as error:
            raise ModelError(
                "The model is damaged: a pinned image cannot be read. Drop them with "
                "`forget --pinned`."
            ) from error
        yield Decoded("", label, pixels, digest_of(pixels))
