"""Which answers a calibrated model accepts. It needs the manifest alone, and no torch."""

import hashlib
from collections.abc import Iterator

from budwood.experts.acceptance import NEVER, Limits
from budwood.results import Promise
from budwood.store.manifest import Manifest, PromiseRecord
from budwood.wording import STALE


class Promises:
    """As they bear on the answers of one `task`, or on routed ones. Iterating gives them all.

    A promise covers only what was measured: the same experts, unchanged, asked in the same way,
    and at full precision.
    """

    def __init__(self, manifest: Manifest, task: str | None = None, fast: bool = False) -> None:
        self._records, self._fast = manifest.promises, fast
        tasks = {record.task for record in self._records}
        self._fingerprints = {task: fingerprint(manifest, task) for task in tasks}
        is_alone = len(manifest.contents.experts) == 1  # so that naming it changes no answer
        self.asked = [record for record in self._records if is_alone or record.task == task]

    def __iter__(self) -> Iterator[Promise]:
        for record in self._records:
            terms = record.model_dump(exclude={"fingerprint", "experts"})
            yield Promise(**terms, stale=self._is_stale(record))

    @property
    def working(self) -> list[PromiseRecord]:
        """Those that can accept an answer, the latest first."""
        met = (record for record in reversed(self.asked) if record.threshold is not None)
        return [record for record in met if not (self._fast or self._is_stale(record))]

    def limits(self, expert: str, label: str) -> Limits | None:
        """None if no promise was ever asked of this expert."""
        for record in self.working:
            is_measured = record.experts is None or expert in record.experts
            if is_measured and record.label in (None, label) and record.threshold is not None:
                if record.measure == "anomaly":
                    return Limits(most_anomaly=record.threshold)
                return Limits(least_score=record.threshold)
        return NEVER if any(record.task in (None, expert) for record in self._records) else None

    def rivals(self, label: str | None) -> list[PromiseRecord]:
        """Those that cover some of the answers that a promise of this class, or of all, would."""
        return [record for record in self.asked if label is None or record.label in (None, label)]

    def are_stale(self, expert: str) -> bool:
        return any(self._is_stale(each) for each in self.asked if each.task in (None, expert))

    def notes(self) -> Iterator[str]:
        if any(map(self._is_stale, self.asked)):
            yield STALE
        if self._records and self._fast:
            yield "No answer is accepted, as the promise was measured without --fast or --int8."
        elif self._records and not self.asked:
            ways = dict.fromkeys(
                f"--task {r.task}" if r.task else "no --task" for r in self._records
            )
            yield f"No answer is accepted, as the model was calibrated with {' or '.join(ways)}."

    def _is_stale(self, record: PromiseRecord) -> bool:
        return record.fingerprint != self._fingerprints[record.task]


def with_subjects(manifest: Manifest) -> list[PromiseRecord]:
    """Its promises, less those whose task or class has gone."""
    classes = ((record, manifest.contents.classes(record.task)) for record in manifest.promises)
    return [record for record, own in classes if own and record.label in (None, *own)]


def fingerprint(manifest: Manifest, task: str | None) -> str:
    """Of the files that a task's scores come from, or every task's. Names are no part of it."""
    experts = (expert for expert in manifest.contents.experts if task in (None, expert.name))
    hashes = sorted(file.sha256 for expert in experts for file in expert.inference.values())
    if manifest.finder and manifest.findable(task):
        hashes.append(manifest.finder.files["weights"].sha256)
    return hashlib.sha256("".join(hashes).encode()).hexdigest()
