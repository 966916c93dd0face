"""Teaches one model three lessons, on real images that ship inside two Python packages."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from budwood.errors import BudwoodError
from budwood.extras import require_extra
from budwood.model import Model
from budwood.progress import Progress, silent
from budwood.results import Info, Prediction, Update

IMAGE_SIZE = 56
TEST_PER_CLASS = 24  # The last of each class; all those before them are learned.
CROP = 64  # A texture gives 8 rows of 8 crops: the top five train and the bottom three test.
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")

Pictures = dict[str, NDArray[np.uint8]]  # Each class's grey pictures, stacked.


@dataclass(frozen=True)
class Step:
    lesson: str
    update: Update
    accuracy: dict[str, float]  # on the test pictures of each lesson so far, with no task named


@dataclass(frozen=True)
class Story:
    steps: list[Step]
    predictions: list[Prediction]  # of the first test picture of each class
    info: Info


def run_demo(
    folder: Path,
    on_step: Callable[[Step], None],
    *,
    backbone: str | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Story:
    """Leaves `model` and `test` in the folder, which must be new or empty."""
    if folder.exists() and any(folder.iterdir()):
        raise BudwoodError(f"{folder} is not empty. The demo needs a new or empty folder.")
    lessons = load_lessons()
    model = Model(
        folder / "model", backbone=backbone, image_size=IMAGE_SIZE, device=device, progress=progress
    )
    steps: list[Step] = []
    tests: dict[str, Path] = {}
    for lesson, pictures in lessons.items():
        train = _write(pictures, slice(-TEST_PER_CLASS), folder / "train")
        try:
            update = model.learn(train)
        finally:
            shutil.rmtree(train)
        test = folder / "test" / lesson.replace(" ", "-")
        tests[lesson] = _write(pictures, slice(-TEST_PER_CLASS, None), test)
        accuracy = {name: model.evaluate(test).accuracy or 0.0 for name, test in tests.items()}
        steps.append(Step(lesson, update, accuracy))
        on_step(steps[-1])
    firsts = [tests[lesson] / label / "1.png" for lesson in lessons for label in lessons[lesson]]
    predictions = [each for each in model.predict(firsts) if isinstance(each, Prediction)]
    return Story(steps, predictions, model.info())


def load_lessons() -> dict[str, Pictures]:
    require_extra("demo")
    from skimage import data
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = (255 - digits.images * 255 / 16).astype(np.uint8)
    by_name = [(name, grey[digits.target == digit]) for digit, name in enumerate(DIGITS)]
    textures = {"brick": data.brick(), "grass": data.grass(), "gravel": data.gravel()}
    return {
        "digits 0-4": dict(by_name[:5]),
        "digits 5-9": dict(by_name[5:]),
        "textures": {name: _crops(photo) for name, photo in textures.items()},
    }


def _crops(photo: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Squares that do not overlap, row by row from the top."""
    rows, columns = photo.shape[0] // CROP, photo.shape[1] // CROP
    return photo.reshape(rows, CROP, columns, CROP).swapaxes(1, 2).reshape(-1, CROP, CROP)


def _write(pictures: Pictures, part: slice, folder: Path) -> Path:
    for label, stack in pictures.items():
        (folder / label).mkdir(parents=True)
        for number, pixels in enumerate(stack[part], start=1):
            Image.fromarray(pixels).save(folder / label / f"{number}.png")
    return folder
