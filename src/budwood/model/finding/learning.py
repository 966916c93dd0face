"""The finder's part of `learn` and of `forget --images`. The experts take the boxes' crops."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from torch import Tensor

from budwood import config
from budwood.backbones.pretrained import Pretrained
from budwood.data import Box, Frame, Preprocessing, Source, decode_one, read_frame
from budwood.errors import DataError, ModelError
from budwood.experts.lessons import revising
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.outcome import Outcome
from budwood.model.finding import stored
from budwood.model.learning.reporting import report
from budwood.model.methods.base import pixels_of
from budwood.model.methods.experts import ensemble_of
from budwood.model.repository import Repository
from budwood.model.transaction import Transaction
from budwood.progress import Progress, silent, track
from budwood.results import Update
from budwood.store import Manifest
from budwood.subjects.memory import Memory
from budwood.subjects.teaching import Teacher
from budwood.wording import ImageNotes, counted


@dataclass
class Pictures:
    """Whole pictures, each known by the hash that it would have as an image for the experts."""

    source: Source
    preprocessing: Preprocessing
    progress: Progress
    skip_bad: bool
    bad: list[str] = field(default_factory=list)  # of the latest pass
    notes: ImageNotes = field(default_factory=ImageNotes)

    def read(self, stage: str) -> Iterator[tuple[bytes, Frame]]:
        self.bad, self.notes = [], ImageNotes()
        for sample in track(self.source, stage, self.source.count, self.progress):
            try:
                frame = read_frame(sample, self.preprocessing)
                if any(box.label is None for box in frame.boxes or ()):
                    raise DataError("a box has no label")
            except DataError as error:
                self.bad.append(f"  {sample.name}: {error}")
            else:
                self.notes.add(frame.name, frame.notes)
                yield decode_one(sample, self.preprocessing).digest, frame
        if self.bad and (not self.skip_bad or len(self.bad) == self.source.count):
            advice = "Mend or remove them, or pass over them with --skip-bad."
            lines = [f"{counted(len(self.bad), 'picture')} cannot be used:", *self.bad[:100]]
            raise DataError("\n".join([*lines, *[advice] * (not self.skip_bad)]))

    def boxes(self) -> dict[bytes, list[Box]]:
        """In shares of their pictures' sides. A picture that comes twice has the boxes of both."""
        found: dict[bytes, set[Box]] = {}
        for digest, frame in self.read("Checking boxes"):
            whole = np.tile(frame.image.size, 2)
            shares = (Box.of(box[:4] / whole, box.label) for box in frame.boxes or ())
            found.setdefault(digest, set()).update(shares)
        return {digest: sorted(boxes) for digest, boxes in found.items()}

    def only(self, wanted: Collection[bytes], stage: str) -> Iterator[tuple[bytes, Frame]]:
        waiting = set(wanted)
        for digest, frame in self.read(stage) if wanted else ():
            if digest in waiting:
                waiting.remove(digest)
                yield digest, frame
        if waiting:
            raise DataError("A picture changed while it was being read. Run this again.")


class BoxLesson:
    """Making one checks every picture, before any long work."""

    def __init__(
        self, repository: Repository, source: Source, preprocessing: Preprocessing, skip_bad: bool
    ) -> None:
        self._repository = repository
        self._pictures = Pictures(source, preprocessing, repository.progress, skip_bad)
        self._boxes = self._pictures.boxes()
        has_finder = repository.folder.exists() and repository.folder.current().finder
        if not (has_finder or any(self._boxes.values())):
            raise DataError("None of these pictures has a box, so there is nothing to find yet.")

    def teach(self, transaction: Transaction, refit: bool = False) -> list[str]:
        """Gives the notes. `refit` starts the lesson's classes again."""
        teacher = _teacher(self._repository, transaction)
        labels = {box.label for boxes in self._boxes.values() for box in boxes}
        if refit:
            teacher.memory.keep(teacher.memory.kinds.keys() - labels)
        if not (plans := teacher.plan(self._boxes)):
            return []
        stale: dict[bytes, Tensor] = {}  # the crops of boxes that have been moved or removed

        def images() -> Iterator[tuple[bytes, Image.Image]]:
            for digest, frame in self._pictures.only(plans, "Learning where subjects are"):
                gone = set(teacher.taught(digest)[1]) - set(plans[digest].boxes)
                stale.update(_crops(frame, gone, transaction.basis))
                for crop in _crops(frame, plans[digest].boxes if gone else (), transaction.basis):
                    stale.pop(crop, None)
                yield digest, frame.image

        teacher.teach(plans, images())
        transaction.finder = stored.record_of(teacher.memory)
        _withdraw(transaction, stale)
        boxes = sum(len(self._boxes[digest]) for digest in plans)
        taught = f"{counted(len(plans), 'picture')}, with {boxes:,} box{'es' * (boxes != 1)}"
        return [*self._pictures.notes, f"The finder learned from {taught}."]

    def teach_background(self, task: str | None, notes: list[str]) -> Update:
        """The whole of a lesson that has no box, and so nothing for the experts."""
        with self._repository.transaction() as transaction:
            notes = [*notes, *self.teach(transaction)]
            transaction.save(f"learned {counted(len(self._boxes), 'picture')} as background")
            return report(transaction, task, Outcome(), len(self._pictures.bad), notes)


def withdraw(
    repository: Repository,
    transaction: Transaction,
    source: Source,
    given: set[bytes],
    task: str | None,
) -> set[bytes]:
    """Takes pictures from the finder, and their crops from the experts. Gives those it had."""
    if known := given & stored.taught_pictures(transaction.finder):
        teacher, crops = _teacher(repository, transaction), {}
        asked = set(transaction.basis.contents.classes(task))
        known = {digest for digest in known if teacher.taught(digest)[0] & asked}
        preprocessing = repository.preprocessing(transaction.basis)

        def images() -> Iterator[tuple[bytes, Image.Image]]:
            pictures = Pictures(source, preprocessing, repository.progress, skip_bad=True)
            for digest, frame in pictures.only(known, "Withdrawing boxes"):
                crops.update(_crops(frame, teacher.taught(digest)[1], transaction.basis))
                yield digest, frame.image

        teacher.withdraw(images())
        transaction.finder = stored.record_of(teacher.memory)
        _withdraw(transaction, crops)
    return known


def finder_backbone(repository: Repository, manifest: Manifest, size: int) -> Pretrained:
    record = manifest.backbone
    if record is None or record.name == config.PATCHES:
        raise ModelError("Boxes need a pretrained backbone, and this model has none.")
    backbone = repository.backbones.recorded(record, size, manifest.contents)
    assert isinstance(backbone, Pretrained)
    return backbone


def _teacher(repository: Repository, transaction: Transaction) -> Teacher:
    record = transaction.finder
    memory = stored.memory_of(record) if record else Memory(config.FINDER_SIZE)
    return Teacher(memory, finder_backbone(repository, transaction.basis, memory.size))


def _crops(frame: Frame, boxes: Iterable[Box], manifest: Manifest) -> dict[bytes, Tensor]:
    whole = np.tile(frame.image.size, 2)
    images = (frame.decoded(manifest.image_size, Box.of(box[:4] * whole)) for box in boxes)
    return {image.digest: pixels_of(image) for image in images}


def _withdraw(transaction: Transaction, crops: dict[bytes, Tensor]) -> None:
    experts = ensemble_of(transaction.method, "mend").experts
    for name, expert in list(experts.items()) if crops else ():
        seen = expert.seen_images()
        if labels := {digest: seen[digest] for digest in crops.keys() & seen.keys()}:
            if rest := revising.withdrawn(expert, Dataset.held_in_memory(crops, labels, silent)):
                experts[name] = rest
            else:
                del experts[name]
