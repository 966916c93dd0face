"""Follows subjects from frame to frame, and gives each one answer for its whole stay."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from budwood.data.frames import Frame
from budwood.subjects.records import Subject, Visit

ABSENCE = 2.0  # seconds out of sight, after which a visit has ended
REACH = 1.5  # how far from where it was expected a subject may be, in its own longer sides
FEWEST_FRAMES = 2  # What one frame alone shows is mostly noise.


class Track:
    """It holds sums and one crop, however long the visit."""

    def __init__(self, frame: Frame, subject: Subject) -> None:
        self.start = self.end = frame.time or 0.0
        self.box, self.speed = np.array(subject.box, float), np.zeros(2)
        self.frames, self.weight, self.unknown, self.merit = 0, 0.0, 0.0, -1.0
        self.votes: defaultdict[tuple[str, str], float] = defaultdict(float)
        self.add(frame, subject)

    def add(self, frame: Frame, subject: Subject) -> None:
        now, box = frame.time or 0.0, np.array(subject.box, float)
        if now > self.end:
            self.speed = (self.speed + (_centre(box) - _centre(self.box)) / (now - self.end)) / 2
        self.end, self.box, self.frames = now, box, self.frames + 1
        area = float((box[2:] - box[:2]).prod())  # A subject that is half in view says less.
        self.weight += area
        self.unknown += area * subject.unknown
        for candidate in subject.top:
            self.votes[subject.task, candidate.label] += area * candidate.score
        if (merit := area * subject.score) > self.merit:
            self.merit, self.best = merit, (now, subject.box, frame.image.crop(subject.box))

    def distance(self, subject: Subject, now: float) -> float:
        box = np.array(subject.box, float)
        expected = _centre(self.box) + self.speed * (now - self.end)
        side = max(*(box[2:] - box[:2]), *(self.box[2:] - self.box[:2]))
        return float(np.linalg.norm(_centre(box) - expected) / side)

    def visit(self, path: str) -> Visit:
        (task, label), votes = max(self.votes.items(), key=lambda item: item[1])
        score, unknown = votes / self.weight, self.unknown > self.weight / 2
        return Visit(
            path, label, score, self.start, self.end, task, unknown, self.frames, *self.best
        )


def follow(frames: Iterable[tuple[Frame, Sequence[Subject]]], fps: float) -> Iterator[Visit]:
    """Each visit comes as soon as it has ended. Ctrl-C ends them all."""
    tracks: list[Track] = []
    absence, fewest = max(ABSENCE, 1.5 / fps), FEWEST_FRAMES if fps > 1 else 1
    path, before, interruption = "", 0.0, None
    try:
        for frame, subjects in frames:
            path, now = frame.name, frame.time or 0.0
            # One that the last frame showed goes on, however long a slow machine took since.
            ended = [each for each in tracks if each.end < before and now - each.end > absence]
            tracks, before = [each for each in tracks if each not in ended], now
            _extend(tracks, frame, subjects)
            yield from (each.visit(path) for each in ended if each.frames >= fewest)
    except KeyboardInterrupt as error:
        interruption = error
    yield from (each.visit(path) for each in tracks if each.frames >= fewest)
    if interruption:
        raise interruption


def _extend(tracks: list[Track], frame: Frame, subjects: Sequence[Subject]) -> None:
    """The nearest pairs first. Each subject that is left over begins a track."""
    pairs = sorted(
        (track.distance(subject, frame.time or 0.0), t, s)
        for t, track in enumerate(tracks)
        for s, subject in enumerate(subjects)
    )
    waiting, new = set(range(len(tracks))), dict(enumerate(subjects))
    for distance, t, s in pairs:
        if distance <= REACH and t in waiting and s in new:
            waiting.remove(t)
            tracks[t].add(frame, new.pop(s))
    tracks += (Track(frame, subject) for subject in new.values())


def _centre(box: np.ndarray) -> np.ndarray:
    return (box[:2] + box[2:]) / 2
