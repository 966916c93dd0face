"""What moved before a fixed camera, by OpenCV's mixture of Gaussians (Zivkovic, 2004)."""

from collections.abc import Iterable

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
        moved = self._model.apply(self._as_if_lit_alike(pixels), learningRate=rate)
        if np.count_nonzero(moved) > 0.75 * moved.size:  # The camera was moved, or turned to night.
            self._start(pixels)
            return []
        moved = cv2.morphologyEx(moved, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        moved = cv2.morphologyEx(moved, cv2.MORPH_CLOSE, np.ones((GAP, GAP), np.uint8))
        parts = cv2.connectedComponentsWithStats(moved)[2][1:]
        edges = [[x, y, x + w, y + h] for x, y, w, h, area in parts if area >= SMALLEST**2]
        scale = np.tile(np.divide(frame.image.size, pixels.shape[1::-1]), 2)
        return [Box(*Box(*(box * scale).tolist()).edges) for box in _joined(np.array(edges))]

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


def _joined(boxes: Array) -> list[Array]:
    """A box that lies mostly in a larger one is a part of its subject."""
    whole: list[Array] = []
    for box in sorted(boxes, key=lambda box: -(box[2:] - box[:2]).prod()):
        for other in whole:
            shared = (np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2])).clip(0)
            if shared.prod() > (box[2:] - box[:2]).prod() / 2:
                other[:2], other[2:] = np.minimum(box, other)[:2], np.maximum(box, other)[2:]
                break
        else:
            whole.append(box)
    return whole
