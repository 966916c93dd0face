"""Which answers a calibrated model accepts. It needs the manifest alone, and no torch."""

import hashlib
from collections.abc import Iterator

from budwood.experts.acceptance import NEVER, Limits
from budwood.results import Promise
from budwood.store.manifest import Manifest, PromiseRecord


class Promises:
    """`calibrate` lets no two cover one answer."""

    def __init__(self, manifest: Manifest) -> None:
        self._records = manifest.promises
        tasks = {record.task for record in self._records}
        self._fingerprints = {task: fingerprint(manifest, task) for task in tasks}

    def __iter__(self) -> Iterator[Promise]:
        for record in self._records:
            terms = record.model_dump(exclude={"fingerprint"})
            yield Promise(**terms, stale=self._is_stale(record))

    def limits(self, task: str, label: str) -> Limits | None:
        """None if the task is not calibrated. A class with no promise is never accepted."""
        own = self._of(task)
        record = next((each for each in own if each.label in (None, label)), None)
        if record is None or record.threshold is None:
            return NEVER if own else None
        if record.measure == "anomaly":
            return Limits(most_anomaly=record.threshold)
        return Limits(least_score=record.threshold)

    def are_stale(self, task: str) -> bool:
        return any(map(self._is_stale, self._of(task)))

    def _of(self, task: str) -> list[PromiseRecord]:
        return [record for record in self._records if record.task in (None, task)]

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
    return hashlib.sha256("".join(hashes).encode()).hexdigest()
