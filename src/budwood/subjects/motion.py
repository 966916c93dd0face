"""What moved before a fixed camera, by OpenCV's mixture of Gaussians (Zivkovic, 2004)."""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from budwood.data.boxes import Box
from budwood.data.frames import Frame
from budwood.extras import require_extra
from budwood.subjects.geometry import Array

SIDE = 640  # pixels, at which frames are compared
SETTLES = 30  # seconds or still pictures, after which a subject that keeps still is background
BACKGROUND_SHARE = 0.9  # of a pixel's history; OpenCV's own
NOISE = 6  # grey levels, the least deviation that a pixel is taken to have
SMALLEST = 8  # pixels at `SIDE`: the side of the least subject
GAP = 9  # pixels at `SIDE`, across which parts are one subject
SWAY = 8  # pixels at `SIDE`, by which a fixed camera still shifts
SAME = 0.85  # the correlation above which a part is the background, shifted or lit anew
FAINTER = 0.6  # of the background's outline, below which a part is where something used to be
SOFTEST = 20  # grey levels across an edge


class Motion:
    """Give it one camera's frames in order. The median of `glimpses` is its first background."""

    def __init__(self, glimpses: Iterable[Frame] = ()) -> None:
        require_extra("video")
        self._background: Array | None = None
        self._time: float | None = None
        if seen := [_small(frame.image) for frame in glimpses]:
            alike = np.stack([pixels for pixels in seen if pixels.shape == seen[0].shape])
            self._start(np.median(alike, axis=0).astype(np.uint8))

    def find(self, frame: Frame) -> list[Box]:
        import cv2

        pixels = _small(frame.image)
        elapsed = 1 if frame.time is None or self._time is None else frame.time - self._time
        self._time = frame.time
        if self._background is None or self._background.shape != pixels.shape:
            self._start(pixels)
        rate = min(1, max(0, elapsed) * (1 - BACKGROUND_SHARE) / SETTLES)
        pixels = self._as_if_lit_alike(pixels)
        moved = self._model.apply(pixels, learningRate=rate)
        if np.count_nonzero(moved) > 0.75 * moved.size:  # The camera was moved, or turned to night.
            self._start(_small(frame.image))
            return []
        moved = cv2.morphologyEx(moved, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        moved = cv2.morphologyEx(moved, cv2.MORPH_CLOSE, np.ones((GAP, GAP), np.uint8))
        scale = np.tile(np.divide(frame.image.size, pixels.shape[1::-1]), 2)
        boxes = _joined(list(self._subjects(moved, pixels)))
        return [Box(*Box(*(box * scale).tolist()).edges) for box in boxes]

    def _subjects(self, moved: Array, pixels: Array) -> Iterator[Array]:
        """Of the parts that changed, those that bring edges of their own.

        Where the outline is the background's, something has left. That ghost becomes background.
        """
        import cv2

        _, owners, parts, _ = cv2.connectedComponentsWithStats(moved)
        large = [number for number, part in enumerate(parts) if number and part[4] >= SMALLEST**2]
        background: Array = self._model.getBackgroundImage() if large else pixels
        has_ghosts = False
        for number in large:
            around = _window(parts[number], SWAY)
            now, before = pixels[around], background[around]
            inside = owners[around] == number
            outline = _steps(inside.astype(np.uint8)) > 0
            sharp = (inside | outline) & (_steps(now.astype(np.int16) - before) > SOFTEST)
            if sharp.sum() <= outline.sum() / 4:  # a shadow or a glow
                continue
            ours, theirs = (_steps(x)[outline & sharp].sum() for x in (now, before))
            if ours < FAINTER * theirs and (outline & sharp).sum() > outline.sum() / 4:
                before[inside | outline], has_ghosts = now[inside | outline], True
            elif not _is_shifted(now, background[_window(parts[number], 2 * SWAY)]):
                x, y, width, height = cv2.boundingRect((sharp & inside).astype(np.uint8))
                left, top = around[1].start + x, around[0].start + y
                if width * height >= SMALLEST**2:
                    yield np.array([left, top, left + width, top + height])
        if has_ghosts:
            self._start(background)

    def _start(self, background: Array) -> None:
        import cv2

        # Its test for shadows would lose a grey subject on a lighter ground.
        self._model = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
        self._model.setVarMin(NOISE**2)
        self._model.setVarInit(NOISE**2)
        self._model.apply(background, learningRate=1)
        self._background = background

    def _as_if_lit_alike(self, pixels: Array) -> Array:
        """A cloud or the camera's own exposure changes most pixels by one factor."""
        assert self._background is not None
        ratios = (self._background[::8, ::8] + 1.0) / (pixels[::8, ::8] + 1.0)
        gains = np.median(ratios, axis=(0, 1)).astype(np.float32)
        return (pixels * gains).clip(0, 255).astype(np.uint8)


def has_changed(a: Image.Image, b: Image.Image) -> bool:
    """Whether two frames differ anywhere by more than noise."""
    if a.size != b.size:
        return True
    before, after = (np.asarray(x.reduce(max(1, 4 * max(x.size) // SIDE)), int) for x in (a, b))
    return bool(abs(before - after).max() > 2 * NOISE)


def _small(image: Image.Image) -> Array:
    import cv2

    scale = min(1, SIDE / max(image.size))
    size = [max(1, round(side * scale)) for side in image.size]
    return cv2.resize(np.asarray(image), size, interpolation=cv2.INTER_AREA)


def _window(part: Array, margin: int) -> tuple[slice, slice]:
    left, top, width, height = part[:4]
    rows = slice(max(0, top - margin), top + height + margin)
    return rows, slice(max(0, left - margin), left + width + margin)


def _is_shifted(part: Array, background: Array) -> bool:
    import cv2

    before, now = (cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in (background, part))
    likeness = cv2.matchTemplate(np.pad(before, SWAY, "edge"), now, cv2.TM_CCOEFF_NORMED)
    return bool(np.std(now) > 0 and likeness.max() > SAME)


def _steps(values: Array) -> Array:
    """How much each pixel's neighbours differ, in the channel in which they differ most."""
    import cv2

    steps = cv2.morphologyEx(values, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.atleast_3d(steps).max(2)


def _joined(boxes: list[Array]) -> list[Array]:
    """A box is part of a larger one that holds its centre, or that dwarfs it and is near."""
    whole: list[Array] = []
    for box in sorted(boxes, key=lambda box: -(box[2:] - box[:2]).prod()):
        centre, area = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]).prod()
        for other in whole:
            sides = other[2:] - other[:2]
            reach = sides.max() / 5 if 8 * area < sides.prod() else 0
            if (other[:2] - reach <= centre).all() and (centre <= other[2:] + reach).all():
                other[:2], other[2:] = np.minimum(box, other)[:2], np.maximum(box, other)[2:]
                break
        else:
            whole.append(box)
    return whole
