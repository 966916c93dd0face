"""What `predict` looks through for subjects: videos, and runs of still pictures."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice, takewhile
from pathlib import PurePath
from typing import Any

from budwood.data import formats, layouts, memory
from budwood.data.archives import is_archive
from budwood.data.decoding import Preprocessing
from budwood.data.frames import Frame, read_frame
from budwood.data.listing import File
from budwood.data.opening import boxes_in, open_unlabelled
from budwood.data.samples import Sample, Source
from budwood.data.tables.columns import Columns
from budwood.data.video import Camera, Clip, clips_in, is_live, is_video
from budwood.errors import DataError
from budwood.paths import expanded
from budwood.results import Unreadable

GLIMPSES = 21  # frames that show what a scene is like, one a second from the start of a clip


@dataclass(frozen=True)
class Scene:
    """What one camera saw."""

    shots: Clip | Camera | Source
    preprocessing: Preprocessing

    @property
    def is_video(self) -> bool:
        return not isinstance(self.shots, Source)

    @property
    def count(self) -> int | None:
        """Of still pictures."""
        return self.shots.count if isinstance(self.shots, Source) else None

    def frames(self, fps: float) -> Iterator[Frame | Unreadable]:
        if isinstance(self.shots, Source):
            yield from map(self._still, self.shots)
            return
        try:
            yield from self.shots.frames(fps)
        except DataError as error:
            yield Unreadable(self.shots.name, str(error))

    def glimpses(self, longest_side: int) -> Iterator[Frame]:
        """A look ahead, which a live camera does not allow."""
        with suppress(DataError):  # `frames` reports it.
            if isinstance(self.shots, Clip):
                yield from islice(self.shots.frames(1, longest_side), GLIMPSES)
            elif isinstance(self.shots, Source):
                stills = map(self._still, islice(self.shots, GLIMPSES))
                yield from (still for still in stills if isinstance(still, Frame))

    def _still(self, sample: Sample) -> Frame | Unreadable:
        try:
            return read_frame(sample, self.preprocessing)
        except DataError as error:
            return Unreadable(sample.name, str(error))


def is_more_than_images(inputs: Any, columns: Columns) -> bool:
    """Whether they name a video, or a table of boxes."""
    return any(is_video(item) or _given_boxes(item, columns) for item in _items(inputs))


def open_scenes(
    inputs: Any, columns: Columns, preprocessing: Preprocessing
) -> tuple[list[Scene], list[str]]:
    """The scenes in the inputs' order, and the notes. Each folder of stills is a scene."""
    shots: list[Clip | Camera | Source] = []
    items, notes = _items(inputs), []
    parts = [(item, _more_than_images(item, columns)) for item in items]
    for is_plain, run in groupby(parts, key=lambda part: not part[1]):
        if is_plain:
            whole = inputs if not any(more for _, more in parts) else [item for item, _ in run]
            shots.append(open_unlabelled(whole, columns=columns))
        else:
            shots += (shot for _, more in run for shot in more)
    scenes: list[Scene] = []
    for shot in shots:
        notes += shot.notes if isinstance(shot, Source) else []
        scenes += (Scene(each, preprocessing) for each in _by_folder(shot))
    return scenes, notes


def _items(inputs: Any) -> list[Any]:
    return list(inputs) if isinstance(inputs, list | tuple) and inputs else [inputs]


def _more_than_images(item: Any, columns: Columns) -> list[Clip | Camera | Source]:
    if is_live(item):
        return [Camera(item)]
    if is_video(item) and expanded(item).is_file():
        return [Clip(File(str(item), expanded(item).absolute))]
    if given := _given_boxes(item, columns):
        return [given]
    if memory.is_path(item) and item and ((path := expanded(item)).is_dir() or is_archive(path)):
        with suppress(DataError):  # It is refused as it is opened for its images.
            listing = layouts.listing_at(path, columns)
            if clips := clips_in(listing):
                stills = (Sample(file.name, None, file.fetch) for file in listing.images.values())
                return [Source.of(*stills), *clips.values()]
    return []


def _given_boxes(item: Any, columns: Columns) -> Source | None:
    is_table = memory.is_path(item) and formats.has_suffix(item, formats.TABLES)
    entries = is_table and expanded(item).is_file() and boxes_in(expanded(item), columns)
    return Source.of(*(entry.sample for entry in entries)) if entries else None


def _by_folder(shots: Clip | Camera | Source) -> list[Clip | Camera | Source]:
    """A table's rows, which may hold the images themselves, are left to be read one by one."""

    def is_file(sample: Sample) -> bool:
        return formats.has_suffix(sample.name, formats.IMAGES)

    if not isinstance(shots, Source) or len(files := [*takewhile(is_file, shots)]) < shots.count:
        return [shots]
    return [Source.of(*run) for _, run in groupby(files, key=lambda s: PurePath(s.name).parent)]
