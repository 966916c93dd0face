import numpy as np
import pytest
from clips import coco_ap50

from budwood.data import Box
from budwood.subjects.scoring import average_precision, matches


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_is_that_of_pycocotools(seed):
    random, classes = np.random.default_rng(seed), ["cat", "dog"]

    def near(x, y, label):
        left, top = np.array([x, y]) + random.normal(0, 3, 2)
        return Box(left, top, left + 20, top + 20, label, random.random())

    true = [
        [near(*random.integers(0, 40, 2), random.choice(classes)) for _ in range(count)]
        for count in [0, 3, 8, 1, 12, 5]
    ]
    found = [
        [near(*box[:2], random.choice([box.label] * 3 + classes)) for box in own * 2]
        + [near(9, 9, "cat")]
        for own in true
    ]
    pairs = [
        pair
        for f, t in zip(found, true, strict=True)
        for pair in zip(f, matches(f, t), strict=True)
    ]
    for name, expected in coco_ap50(true, found, classes).items():
        finds = [(box.score, match is not None) for box, match in pairs if box.label == name]
        boxes = sum(box.label == name for own in true for box in own)
        assert 0 < average_precision(finds, boxes) == pytest.approx(expected)
