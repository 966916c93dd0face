"""The benchmark images, as lists of encoded pictures and their labels."""

import io
import os
from collections import Counter
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from budwood.data import Preprocessing, decode, open_labelled, open_unlabelled
from budwood.model.methods.base import batch_of


class Set(NamedTuple):
    images: list
    labels: list

    def __add__(self, other):
        return Set(self.images + other.images, self.labels + other.labels)

    @property
    def classes(self):
        return sorted(set(self.labels))

    def where(self, wanted):
        rows = [row for row, keep in enumerate(wanted) if keep]
        return Set([self.images[row] for row in rows], [self.labels[row] for row in rows])

    def of_classes(self, classes):
        return self.where(label in classes for label in self.labels)

    def per_class(self, count, skip=0):
        """Each class's first images. The files' rows are shuffled."""
        seen = Counter()
        return self.where(
            seen.update([label]) or skip < seen[label] <= skip + count for label in self.labels
        )

    def at_most(self, images, skip=0):
        return self.per_class(images // len(self.classes), skip // len(self.classes))

    def in_groups(self, size):
        """The classes in name order, `size` at a time."""
        classes = self.classes
        return [self.of_classes(classes[i : i + size]) for i in range(0, len(classes), size)]


def load(name, split):
    """Labels carry the set's name, since two sets may share a class name."""
    path = Path(os.environ["BUDWOOD_DATA"]) / name / f"{split}.parquet"
    samples = list(open_labelled(path, purpose="learn"))
    return Set([s.fetch() for s in samples], [f"{name}/{s.label}" for s in samples])


def cameras_of(name, split):
    path = Path(os.environ["BUDWOOD_DATA"]) / name / f"{split}.parquet"
    return pq.read_table(path, columns=["camera"])["camera"].to_pylist()


def changed(data, change):
    return Set([change(Image.open(io.BytesIO(i)).convert("RGB")) for i in data.images], data.labels)


def other_camera(random, noise=5):
    """Dimmer and warmer, with noise of this many levels at the image's own resolution."""

    def camera(image):
        pixels = np.asarray(image) * 0.6 * np.array([1.1, 0.95, 0.75])
        return (pixels + random.normal(0, noise, pixels.shape)).clip(0, 255).round().astype("uint8")

    return camera


def pixels_of(images, size):
    return batch_of(list(decode(open_unlabelled(images), Preprocessing(size))))


def as_parquet(data, path):
    pq.write_table(pa.table({"image": data.images, "label": data.labels}), path, row_group_size=100)
    return path


def as_files(count, folder):
    """Test textures, as 640×480 JPEG files."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for path, image in zip(paths, cycle(load("textures", "test").images)):
        Image.open(io.BytesIO(image)).convert("RGB").resize((640, 480)).save(path, quality=90)
    return paths
