"""What changes in a real photograph, and yet is no subject."""

import numpy as np
import pytest
import skimage.data
from clips import subject
from PIL import Image

from budwood.data import Frame
from budwood.subjects.motion import Motion

VIEW = Image.fromarray(skimage.data.coffee())
BOX = 500, 40, 560, 100


def visited(view):
    view = view.copy()
    view.paste(subject("gravel", 60), BOX)
    return view


def shaded(view):
    rows, columns = np.indices(view.size[::-1])
    shade = 1 - 0.4 * np.exp(-((rows - 340) ** 2 + (columns - 60) ** 2) / 60**2)
    return Image.fromarray((np.asarray(view) * shade[..., None]).astype(np.uint8))


def swayed(view):
    return Image.fromarray(np.pad(np.asarray(view), [(2, 0), (2, 0), (0, 0)], "edge")[:-2, :-2])


@pytest.mark.parametrize(
    ("first", "later"),
    [(VIEW, shaded(VIEW)), (VIEW, swayed(VIEW)), (visited(VIEW), VIEW)],
    ids=["shadow", "sway", "ghost"],
)
def test_only_a_subject_is_motion(first, later):
    motion = Motion([Frame("", first)])
    assert motion.find(Frame("", later)) == []
    (box,) = motion.find(Frame("", visited(later)))
    assert box[:4] == pytest.approx(BOX, abs=16)
