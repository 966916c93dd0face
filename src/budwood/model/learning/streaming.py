"""`stream`: one pass in the data's own order, a bounded chunk at a time, with checkpoints."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from torch import Tensor

from budwood.data import Decoded, Preprocessing, Range, Source, chunk_length, decode, limits
from budwood.data.surveying import class_notes
from budwood.errors import DataError
from budwood.experts.lessons.outcome import Outcome
from budwood.model.learning.bookmarks import RowReader
from budwood.model.learning.reporting import lookalike_notes, report, stray_notes, summarise
from budwood.model.methods.base import Start, StreamSettings, batch_of
from budwood.model.repository import Repository
from budwood.model.transaction import Transaction
from budwood.progress import track
from budwood.results import Update
from budwood.store import Rewind
from budwood.wording import ImageNotes, counted, listed

MOST_NOTES = 100


@dataclass
class Stream:
    repository: Repository
    settings: StreamSettings
    outcome: Outcome = field(default_factory=Outcome)
    skipped: int = 0
    image_notes: ImageNotes = field(default_factory=ImageNotes)
    sizes: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Refuses now what does not depend on the images."""
        self.repository.check()
        current = self.repository.read().method if self.repository.folder.exists() else None
        self.repository.method_type().check_stream(self.settings, current)

    def run(self, source: Source, skip_bad: bool, value_range: Range | None) -> Update:
        preprocessing = self.repository.preprocessing_to_learn(source, value_range, streams=True)
        length, self.notes = chunk_length(preprocessing.size), list(source.notes)

        def first_images() -> Tensor:
            usable = (image for image in decode(source, preprocessing) if not image.error)
            if images := list(islice(usable, length)):
                return batch_of(images)
            raise DataError("There are no usable images.")

        start = Start(first_images, preprocessing, self.settings.seed)
        with self.repository.transaction(start) as transaction:
            reader = self._resumed(transaction, source, preprocessing)
            transaction.apply(self.settings)
            while True:
                rows = reader.rows
                chunk, fault = reader.take(length, skip_bad)
                if fault or len(chunk) < length:
                    break
                self._take(transaction, chunk)
                transaction.save(
                    summarise("streamed", self.outcome), reader.bookmark(), is_last=False
                )
                del chunk

            rewind = Rewind(rows=rows, contents=transaction.method.contents()) if fault else None
            self._take(transaction, chunk)
            transaction.method.finish()
            transaction.save(summarise("streamed", self.outcome), reader.bookmark(rewind))
            if fault:
                raise DataError(f"{fault} {_advice(reader.rows, transaction.saved.revision)}")
            if not transaction.saved.revision:
                raise DataError(" ".join(["There are no usable images.", *self.notes]))
            return self._report(transaction)

    def run_once(
        self, images: Sequence[Decoded], preprocessing: Preprocessing, *, watched: bool = False
    ) -> Update:
        """Learn these images as a stream of their own."""
        usable = [image for image in images if not image.error]
        start = Start(lambda: batch_of(usable), preprocessing, self.settings.seed)
        with self.repository.transaction(start) as transaction:
            transaction.apply(self.settings)
            new = transaction.method.unwatched(images) if watched else images
            self.outcome.already_learned += len(images) - len(new)
            self._take(transaction, new)
            transaction.method.finish()
            transaction.save(summarise("streamed", self.outcome))
            return self._report(transaction)

    def _resumed(
        self, transaction: Transaction, source: Source, preprocessing: Preprocessing
    ) -> RowReader:
        """Past the bookmark, if this is the stream that it was left in."""
        mark = None if self._needs_earlier_rows(transaction) else transaction.basis.bookmark
        reader = self._rows(source, preprocessing).skip(mark.rows if mark else 0)
        if mark and reader.bookmark().sha256 != mark.sha256:
            return self._rows(source, preprocessing)
        if mark and mark.rewind:
            rewound = transaction.basis.holding(mark.rewind.contents)
            transaction.method = self.repository.restore(rewound, learns=True)
            reader = self._rows(source, preprocessing).skip(mark.rewind.rows)
        self.outcome.already_learned, self.skipped = reader.rows - reader.bad_rows, reader.bad_rows
        return reader

    def _needs_earlier_rows(self, transaction: Transaction) -> bool:
        """For their pictures or their patches, which the last run was not asked to keep."""
        contents, normal = transaction.basis.contents, self.settings.normal
        asked = (each for each in contents.experts if self.settings.task in (None, each.name))
        is_newly_normal = any(normal in each.classes and each.normal != normal for each in asked)
        return is_newly_normal or (self.settings.keep or 0) > contents.keep

    def _rows(self, source: Source, preprocessing: Preprocessing) -> RowReader:
        images = track(
            decode(source, preprocessing), "Streaming", source.count, self.repository.progress
        )
        return RowReader(images, self.settings.task)

    def _take(self, transaction: Transaction, chunk: Sequence[Decoded]) -> None:
        chunk = _without_conflicts(chunk)
        for image in chunk:
            self.image_notes.add(image.name, image.notes)
            if image.error:
                self.skipped += 1
                if self.skipped <= MOST_NOTES:
                    self.notes.append(f"Passed over {image.name}: {image.error}.")
        if usable := [image for image in chunk if not image.error]:
            self.sizes.update(str(image.label) for image in usable)
            limits.CLASSES.check(len(self.sizes), f"The data up to {usable[-1].name}")
            method, progress = transaction.method, self.repository.progress
            self.outcome.include(method.learn_chunk(usable, self.settings, progress))
            self.notes += stray_notes(
                method, lambda own: (i.name for i in usable if i.digest in own)
            )

    def _report(self, transaction: Transaction) -> Update:
        notes = [*self.notes, *self.image_notes, *class_notes(self.sizes)]
        if (normal := self.settings.normal) not in (None, *transaction.saved.contents.classes()):
            notes.append(f"No image has had the normal class's label, '{normal}'.")
        notes += lookalike_notes(self.outcome, lambda _: ())  # Their chunks have gone.
        return report(transaction, self.settings.task, self.outcome, self.skipped, notes)


def _without_conflicts(chunk: Sequence[Decoded]) -> list[Decoded]:
    """As in `learn`, an image that has several labels becomes a bad one."""
    labels = defaultdict(set)
    for image in chunk:
        labels[image.digest].add(str(image.label))

    def checked(image: Decoded) -> Decoded:
        if image.error or len(own := labels[image.digest]) == 1:
            return image
        return replace(image, error=f"the same image has conflicting labels: {listed(sorted(own))}")

    return list(map(checked, chunk))


def _advice(rows: int, revision: int) -> str:
    saved = f"The {counted(rows, 'image')} before it are in revision {revision}. " if rows else ""
    return f"{saved}Mend it and run the stream again to go on, or pass over it with --skip-bad."
