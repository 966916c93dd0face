"""`predict` for frames: where the subjects are, and then what the experts take each for."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from budwood.config import DEFAULT_FPS
from budwood.data import Box, Boxes, Frame, Scene
from budwood.data.boxes import LEAST_GIVEN
from budwood.errors import BudwoodError, DataError
from budwood.extras import require_extra
from budwood.model.asking.prediction import BasePredictor
from budwood.model.finding.looking import Looker
from budwood.model.repository import Repository
from budwood.results import Unreadable
from budwood.subjects import motion
from budwood.subjects.geometry import LIKELY, Look
from budwood.subjects.records import FramePrediction, Subject, Visit
from budwood.subjects.visits import follow


@dataclass(frozen=True)
class Search:
    region: Sequence[Sequence[float]] = ()
    motion: bool = False
    fps: float | None = None
    min_score: float | None = None
    draw: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.fps is not None and not 0 < self.fps < math.inf:
            raise BudwoodError(f"The frames in a second must be above 0, not {self.fps}.")
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise BudwoodError(f"The least score must be from 0 to 1, not {self.min_score}.")
        if not all(zone.filled for zone in self.zones):
            raise BudwoodError("A region cannot be empty.")
        if self.motion:
            require_extra("video")

    @property
    def is_asked(self) -> bool:
        return bool(self.zones or self.motion or self.fps) or self.draw is not None

    @cached_property
    def zones(self) -> list[Boxes]:
        is_one = len(self.region) > 0 and not hasattr(self.region[0], "__len__")
        try:
            boxes = [Box.of(edges) for edges in ([self.region] if is_one else self.region)]
        except DataError as error:
            raise BudwoodError(f"That region will not do: {error}.") from error
        return [Boxes([box], are_shares=max(box[:4]) <= 1) for box in boxes]


@dataclass
class Spotter:
    """Given boxes come first, then regions or motion, and else the model's own finder."""

    repository: Repository
    predictor: BasePredictor
    search: Search
    may_trace: bool = True  # which a server must not, as it changes torch for every thread

    def __post_init__(self) -> None:
        manifest = self.predictor.manifest
        self.looker = Looker.of(self.repository, manifest, self.predictor.options.task)
        self.preprocessing = self.repository.preprocessing(manifest)

    def frames(self, scenes: Sequence[Scene]) -> Iterator[tuple[Frame | None, Any]]:
        """Each frame with its record."""
        for scene in scenes:
            for frame, subjects in self._watch(scene, self.search.motion, zones_are_subjects=True):
                yield (
                    (None, frame)
                    if isinstance(frame, Unreadable)
                    else (frame, self.record(frame, subjects))
                )

    def visits(self, scenes: Sequence[Scene]) -> Iterator[Visit | Unreadable]:
        if not any(scene.is_video for scene in scenes):
            raise BudwoodError("Visits need a video, since still pictures have no times.")
        if stills := sum(scene.count or 0 for scene in scenes):
            logging.getLogger("budwood").info(f"Left out the still pictures: {stills:,}.")
        for scene in (scene for scene in scenes if scene.is_video):
            faults: list[Unreadable] = []
            yield from follow(self._readable(scene, faults), self.search.fps or DEFAULT_FPS)
            yield from faults

    def record(self, frame: Frame, subjects: list[Subject] | None) -> FramePrediction:
        ((_, whole, _),) = self.predictor.answers([frame.decoded(self.preprocessing.size)])
        return FramePrediction(
            **vars(whole), subjects=subjects, size=frame.image.size, time=frame.time
        )

    def boxes(self, frame: Frame, least: float = LIKELY) -> list[Box]:
        """By the finder, down to this presence."""
        assert self.looker is not None
        return [box for box in self.looker.boxes(frame, self._look) if box.score >= least]

    def named(self, frame: Frame, boxes: Sequence[Box]) -> list[Subject]:
        answers = self.predictor.answers(
            frame.decoded(self.preprocessing.size, box) for box in boxes
        )
        subjects = []
        for box, (_, answer, _) in zip(boxes, answers, strict=True):
            top = [replace(each, score=each.score * box.score) for each in answer.top]
            weighed = replace(answer, score=top[0].score, top=top)
            subjects.append(Subject(**vars(weighed), box=box.edges, presence=box.score))
        return subjects

    def subjects(
        self,
        frame: Frame,
        moved: Callable[[Frame], list[Box]] | None = None,
        zones_are_subjects: bool = True,
    ) -> list[Subject] | None:
        """None if there is no way to look for any. Beside motion, regions say where it counts."""
        least, size = self.search.min_score, frame.image.size
        zones = [box for zone in self.search.zones for box in zone.within(size, None, [])]
        if frame.boxes is not None:
            floor = LEAST_GIVEN if least is None else least
            boxes = [box for box in frame.boxes if box.score >= floor]
        elif moved:
            boxes = moved(frame)
        elif zones and zones_are_subjects:
            boxes = zones
        elif self.looker:
            boxes = self.boxes(frame, LIKELY if least is None else least)
        else:
            return None
        boxes = [box for box in boxes if not zones or any(_holds(zone, box) for zone in zones)]
        return [each for each in self.named(frame, boxes) if each.score >= (least or 0)]

    def _watch(
        self, scene: Scene, by_motion: bool, zones_are_subjects: bool
    ) -> Iterator[tuple[Any, Any]]:
        moved = motion.Motion(scene.glimpses(motion.SIDE)).find if by_motion else None
        last, subjects = None, None
        for frame in scene.frames(self.search.fps or DEFAULT_FPS):
            if isinstance(frame, Unreadable):
                yield frame, None
                continue
            # A finder is slow, and a fixed camera mostly shows what it showed before.
            is_costly = scene.is_video and self.looker and not moved
            if not (is_costly and last) or motion.has_changed(last.image, frame.image):
                try:
                    last, subjects = frame, self.subjects(frame, moved, zones_are_subjects)
                except DataError as error:  # a region outside it
                    yield Unreadable(frame.name, str(error)), None
                    if scene.is_video:
                        return
                    continue
            yield frame, subjects

    def _readable(self, scene: Scene, faults: list[Unreadable]) -> Iterator[tuple[Frame, Any]]:
        for frame, subjects in self._watch(scene, self.search.motion or not self.looker, False):
            if isinstance(frame, Unreadable):
                faults.append(frame)
            else:
                yield frame, subjects

    @cached_property
    def _look(self) -> Look:
        assert self.looker is not None
        fast = self.predictor.options.fast
        return self.looker.quickest(fast) if self.may_trace else self.looker.in_torch(fast)


def _holds(zone: Box, box: Box) -> bool:
    x, y = (box.left + box.right) / 2, (box.top + box.bottom) / 2
    return zone.left <= x <= zone.right and zone.top <= y <= zone.bottom
