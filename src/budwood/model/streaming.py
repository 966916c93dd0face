"""`stream`: one pass in the data's own order, a bounded stretch at a time, with checkpoints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from torch import Tensor

from budwood.answers import Outcome
from budwood.data import Decoded, Source, decode, limits, stretch_length
from budwood.data.surveying import class_notes, frame_notes
from budwood.errors import DataError
from budwood.experts.teaching import check_seed
from budwood.model.bookmarks import RowReader
from budwood.model.draft import Draft
from budwood.model.dssae import StoredDSSAE
from budwood.model.keeper import Keeper, Start
from budwood.model.methods import StoredExperts, batch_of
from budwood.model.updates import report, summarise
from budwood.progress import track
from budwood.results import Update
from budwood.store import Rewind
from budwood.wording import counted

MOST_NOTES = 100


@dataclass
class Stream:
    keeper: Keeper
    task: str | None
    seed: int
    threshold: float | None = None
    outcome: Outcome = field(default_factory=Outcome)
    skipped: int = 0
    multi_frame: int = 0
    sizes: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Refuses now what does not depend on the images."""
        check_seed(self.seed)
        self.keeper.check()
        if self.keeper.method_name() != "experts":
            self.task = None  # DSSAE is never told the task
        if self.task is not None and self.keeper.folder.exists():
            method = self.keeper.read().method
            if isinstance(method, StoredExperts) and self.task in method.experts:
                method.experts[self.task].require_sums()

    def run(self, source: Source, skip_bad: bool) -> Update:
        size = self.keeper.image_size(source)
        length, self.notes = stretch_length(size), list(source.notes)

        def first_images() -> Tensor:
            usable = (image for image in decode(source, size) if not image.error)
            if images := list(islice(usable, length)):
                return batch_of(images)
            raise DataError("There are no usable images.")

        with self.keeper.draft(Start(first_images, size, self.seed)) as draft:
            reader = self._resumed(draft, source, size)
            self._fix_threshold(draft)
            while True:
                start = reader.rows
                stretch, fault = reader.take(length, skip_bad)
                if fault or len(stretch) < length:
                    break
                self._take(draft, stretch)
                draft.save(summarise("streamed", self.outcome), reader.bookmark())
                del stretch

            rewind = Rewind(rows=start, contents=draft.method.contents()) if fault else None
            self._take(draft, stretch)
            draft.method.finish()
            draft.save(summarise("streamed", self.outcome), reader.bookmark(rewind))
            if fault:
                raise DataError(f"{fault} {_advice(reader.rows, draft.saved.revision)}")
            if not draft.saved.revision:
                raise DataError(" ".join(["There are no usable images.", *self.notes]))
            return self._report(draft)

    def run_once(self, images: Sequence[Decoded], size: int) -> Update:
        """Learn these images as a stream of their own."""
        usable = [image for image in images if not image.error]
        with self.keeper.draft(Start(lambda: batch_of(usable), size, self.seed)) as draft:
            self._fix_threshold(draft)
            self._take(draft, images)
            draft.method.finish()
            draft.save(summarise("streamed", self.outcome))
            return self._report(draft)

    def _resumed(self, draft: Draft, source: Source, size: int) -> RowReader:
        """Past the bookmark, if this is the stream that it was left in."""
        mark = draft.basis.bookmark
        reader = self._rows(source, size).skip(mark.rows if mark else 0)
        if mark and reader.bookmark().sha256 != mark.sha256:
            return self._rows(source, size)
        if mark and mark.rewind:
            draft.method = self.keeper.restore(
                draft.basis.holding(mark.rewind.contents), learns=True
            )
            reader = self._rows(source, size).skip(mark.rewind.rows)
        self.outcome.already_learned, self.skipped = reader.rows - reader.bad_rows, reader.bad_rows
        return reader

    def _rows(self, source: Source, size: int) -> RowReader:
        images = track(decode(source, size), "Streaming", source.count, self.keeper.progress)
        return RowReader(images, self.task)

    def _fix_threshold(self, draft: Draft) -> None:
        if self.threshold is not None and isinstance(draft.method, StoredDSSAE):
            draft.method.fix_threshold(self.threshold)

    def _take(self, draft: Draft, stretch: Sequence[Decoded]) -> None:
        for image in stretch:
            if image.error:
                self.skipped += 1
                if self.skipped <= MOST_NOTES:
                    self.notes.append(f"Passed over {image.name}: {image.error}.")
        if usable := [image for image in stretch if not image.error]:
            self.multi_frame += sum(image.frames > 1 for image in usable)
            self.sizes.update(str(image.label) for image in usable)
            limits.CLASSES.check(len(self.sizes), f"The data up to {usable[-1].name}")
            self.outcome.include(
                draft.method.take(usable, self.task, self.seed, self.keeper.progress)
            )

    def _report(self, draft: Draft) -> Update:
        notes = [*self.notes, *frame_notes(self.multi_frame), *class_notes(self.sizes)]
        return report(draft, self.task, self.outcome, self.skipped, notes)


def _advice(rows: int, revision: int) -> str:
    saved = f"The {counted(rows, 'image')} before it are in revision {revision}. " if rows else ""
    return f"{saved}Mend it and run the stream again to go on, or pass over it with --skip-bad."
