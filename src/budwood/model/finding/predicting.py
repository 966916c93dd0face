"""`predict` with subjects, from its inputs to its records and drawings."""

import hashlib
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from budwood import atomic
from budwood.data import DRAWING_SUFFIX, Columns, Frame, Scene, open_scenes
from budwood.errors import BudwoodError
from budwood.model.finding.spotting import Spotter
from budwood.paths import expanded
from budwood.progress import track
from budwood.results import Prediction, Unreadable
from budwood.subjects.drawing import colour_of, draw
from budwood.subjects.records import Visit
from budwood.wording import cause


def predict(spotter: Spotter, inputs: Any, columns: Columns) -> Iterator[Prediction | Unreadable]:
    scenes = _scenes(spotter, inputs, columns)
    total = None if any(scene.is_video for scene in scenes) else sum(s.count or 0 for s in scenes)
    records = (_drawn(spotter, *pair) for pair in spotter.frames(scenes))
    return track(records, "Predicting", total, spotter.repository.progress)


def visits(spotter: Spotter, inputs: Any) -> Iterator[Visit | Unreadable]:
    found, folder = spotter.visits(_scenes(spotter, inputs, Columns())), spotter.search.draw
    for visit in track(found, "Following subjects", None, spotter.repository.progress):
        if folder is not None and isinstance(
            visit, Visit
        ):  # A plain name, so that it can be taught.
            file = _save(visit.picture, expanded(folder), visit.path, visit.time, ".jpg")
            visit = replace(visit, drawing=file)
        yield visit


def _scenes(spotter: Spotter, inputs: Any, columns: Columns) -> list[Scene]:
    scenes, notes = open_scenes(inputs, columns, spotter.preprocessing)
    for note in [*notes, *spotter.predictor.notes()]:
        logging.getLogger("budwood").info(note)
    return scenes


def _drawn(spotter: Spotter, frame: Frame | None, record: Any) -> Prediction | Unreadable:
    """Of a video in which subjects are sought, only the frames that have any."""
    folder, classes = spotter.search.draw, spotter.predictor.manifest.contents.classes()
    if folder is None or frame is None or (frame.time is not None and record.subjects == []):
        return record
    marks = []
    for each in [record] if record.subjects is None else record.subjects:
        caption = f"{'unknown, nearest ' * each.unknown}{each.label} {each.score:.0%}"
        edges = getattr(each, "box", (0, 0, *frame.image.size))
        marks.append((edges, caption, colour_of(each.label, classes)))
    file = _save(draw(frame.image, marks), expanded(folder), frame.name, frame.time, DRAWING_SUFFIX)
    return replace(record, drawing=file)


def _save(picture: Image.Image, folder: Path, name: str, time: float | None, suffix: str) -> str:
    """The hash keeps two of one name apart, and this file from replacing any photograph."""
    stem = re.sub(r"[^\w-]+", "_", Path(name).stem)[-40:]
    when = "" if time is None else f"-{time:09.2f}s"
    digest = hashlib.sha256(picture.tobytes()).hexdigest()[:8]
    file = folder / f"{stem}{when}-{digest}{suffix}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with atomic.output(file, text=False) as output:
            picture.save(output, "JPEG", quality=90)
    except OSError as error:
        raise BudwoodError(f"Cannot write {file}: {cause(error)}.") from error
    return str(file)
