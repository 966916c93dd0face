"""Real images that ship in packages, as (arrays, labels), and ways to compare two models."""

from functools import cache

import numpy as np
import skimage.data
from sklearn.datasets import load_digits

TEXTURES = ("brick", "grass", "gravel")


@cache
def _digits():
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))  # they come writer by writer
    return (data.images[order] * 255 / 16).astype(np.uint8), data.target[order]


def digits(classes, count=30, skip=0):
    """`classes` is a string such as "012"; they come one after another."""
    images, targets = _digits()
    rows = [row for c in classes for row in np.flatnonzero(targets == int(c))[skip : skip + count]]
    return [images[row] for row in rows], [str(targets[row]) for row in rows]


def textures(classes=TEXTURES, count=30, skip=0):
    """Tiles of 32 px that do not overlap."""
    images, labels = [], []
    for name in classes:
        tiles = getattr(skimage.data, name)().reshape(16, 32, 16, 32).swapaxes(1, 2)
        order = np.random.default_rng(0).permutation(256)[skip : skip + count]
        images += list(tiles.reshape(256, 32, 32)[order])
        labels += [name] * count
    return images, labels


def parts(count=20, skip=0, flaw=None):
    """Faint tiles of gravel as good parts or, with a "spot" or a "hole", as flawed ones."""
    images = [tile // 8 + 112 for tile in textures(("gravel",), count, skip)[0]]
    for image in images if flaw else ():
        image[8:16, 16:24] = {"spot": 255, "hole": 0}[flaw]
    return images, [flaw or "good"] * count


def joined(*parts):
    return tuple([item for part in parts for item in part[column]] for column in (0, 1))


def scores(model, images, **options):
    """Every class's score for every image, with the classes in name order."""
    predictions = model.predict(images, top=1000, **options)
    return np.array([[c.score for c in sorted(p.top, key=lambda c: c.label)] for p in predictions])


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}
