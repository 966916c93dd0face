"""`learn`: one update from data that can be checked in full before any long work."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

import torch
from torch import Tensor

from budwood.data import Preprocessing, Range, Source, Survey, decode, locate, survey
from budwood.data.surveying import Look
from budwood.errors import DataError
from budwood.experts.lessons.assignment import EnsembleUpdate
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.extraction import Extract, extract
from budwood.experts.policy import TrainingOptions
from budwood.model.finding.learning import BoxLesson
from budwood.model.learning import sharded
from budwood.model.learning.reporting import lookalike_notes, report, stray_notes, summarise
from budwood.model.methods.base import Start, StreamSettings, pixels_of
from budwood.model.methods.experts import ensemble_of, require_experts
from budwood.model.repository import Repository
from budwood.model.sharding import Cluster, portable
from budwood.model.transaction import Transaction
from budwood.progress import Progress, track
from budwood.results import Update
from budwood.store import Contents
from budwood.wording import counted, listed

IMAGES_FOR_FILTERS = 2000


def learn(
    repository: Repository,
    source: Source,
    test: Source | None,
    task: str | None,
    options: TrainingOptions,
    *,
    skip_bad: bool,
    refit: bool,
    force: bool,
    keep: int | None,
    normal: str | None,
    value_range: Range | None,
    cluster: Cluster | None,
) -> Update:
    require_experts(repository.method_type().name, "learn")
    repository.check()
    fit: Callable[[Preprocessing, Source], Preprocessing] = Preprocessing.fitted
    look: Look = decode
    if cluster:
        source, test = locate(source), test and locate(test)
        fit, look = partial(sharded.fitted, cluster), partial(sharded.look, cluster)
    preprocessing = repository.preprocessing_to_learn(source, value_range, fit=fit)
    boxes = source.boxed and BoxLesson(repository, source.boxed, preprocessing, skip_bad)
    if boxes and not source.count:
        return boxes.teach_background(task, source.notes)
    found = survey(
        source, preprocessing, skip_bad=skip_bad, progress=repository.progress, look=look
    )
    notes = [*found.notes, *(_overlap(found, test, look, repository.progress) if test else ())]

    def read(wanted: Collection[bytes]) -> Iterator[tuple[bytes, Tensor]]:
        return ((image.digest, pixels_of(image)) for image in found.read(wanted))

    def first_images() -> Tensor:
        sample = dataset.sample(IMAGES_FOR_FILTERS)
        return torch.stack([pixels for _, pixels in read(sample.labels)])

    dataset = Dataset(found.labels, read, repository.progress)
    start = Start(first_images, preprocessing, options.seed)
    with repository.transaction(start) as transaction:
        transaction.apply(StreamSettings(keep=keep))
        ensemble = ensemble_of(transaction.method, "learn")
        reader = _extract_on(cluster, transaction, found) if cluster else extract
        update = EnsembleUpdate(ensemble, reader, normal=normal, force=force)
        if normal is not None:
            _check_normal(normal, [*dataset.counts, *transaction.basis.contents.classes(task)])
        outcome = (update.refit if refit else update.learn)(dataset, task, options)
        notes += [
            *stray_notes(transaction.method, found.names),
            *lookalike_notes(outcome, found.names),
        ]
        summary = summarise("refitted on" if refit else "learned", outcome)
        if boxes:
            notes += boxes.teach(transaction, refit)
        transaction.save(summary if not boxes else f"{summary}, from boxes")
        return report(transaction, task, outcome, len(found.skipped), notes)


def _check_normal(normal: str, classes: Collection[str]) -> None:
    if normal not in classes:
        raise DataError(
            f"There is no class '{normal}' to take for normal. "
            f"The classes are {listed(sorted(set(classes)))}."
        )


def _extract_on(cluster: Cluster, transaction: Transaction, found: Survey) -> Extract:
    bare = transaction.basis.holding(Contents(shared=transaction.method.contents().shared))
    return partial(sharded.extract, cluster, portable(bare, transaction.method), found)


def _overlap(found: Survey, test: Source, look: Look, progress: Progress) -> Iterator[str]:
    images = track(
        look(test, found.preprocessing), "Comparing with the test split", test.count, progress
    )
    if shared := {image.digest for image in images if image.digest in found.labels}:
        yield f"The test split holds {counted(len(shared), 'image')} of the training split too."
