"""`adapt`: a new camera, learned from unlabelled images."""

from collections import Counter, defaultdict

from budwood.errors import ModelError
from budwood.experts.inspection.normality import NO_IMAGES
from budwood.experts.lessons import adaptation, revising
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.extraction import rows_of
from budwood.experts.lessons.outcome import Outcome
from budwood.model.asking.prediction import PredictionOptions, Predictor
from budwood.model.learning.reporting import report
from budwood.model.methods.base import reader_of
from budwood.model.methods.experts import ensemble_of, require_experts
from budwood.model.reading import Reading, once_each
from budwood.model.repository import Repository
from budwood.results import Update
from budwood.wording import counted


def adapt(repository: Repository, reading: Reading, task: str | None) -> Update:
    """Each expert sees the images that would be routed to it, and decides for itself."""
    require_experts(repository.method_type().name, "learn")
    opened, routed = repository.read(), defaultdict(list)
    if opened.manifest.finder:
        raise ModelError("A model with a finder labels crops, so it cannot adapt to whole frames.")
    predictor = Predictor(opened, repository.device, PredictionOptions(task, 1))
    new = once_each(reading.images("Routing images"), but=opened.method.seen_images())
    for image, prediction, _ in predictor.answers(new):
        routed[prediction.task].append(image.digest)

    read = reader_of(reading, "Comparing images")
    with repository.transaction() as transaction:
        experts, outcome = ensemble_of(transaction.method, "learn").experts, Outcome()
        notes = []
        for name, expert in list(experts.items()):
            if not (
                digests := set(routed[name]).difference(
                    expert.seen_images(), expert.guessed_images()
                )
            ):
                continue
            if reason := adaptation.objection(expert):
                notes.append(f"'{name}' is unchanged. {reason}")
                continue
            unlabelled = Dataset(dict.fromkeys(digests, ""), read)
            labels, solution, reason = adaptation.guessed(
                expert, rows_of(unlabelled, expert.network)
            )
            if not labels:
                notes.append(f"'{name}' is unchanged. {reason}")
                continue
            experts[name] = revising.resolved(expert, solution, expert.seen_images(), NO_IMAGES)
            outcome.images += len(labels)
            outcome.record(
                experts[name], Counter(labels.values()), False, reason, solution.validation
            )
        if not (notes or outcome.images):
            notes.append("The model has learned all of these images already.")
        transaction.save(f"adapted to {counted(outcome.images, 'unlabelled image')}")
        notes += [f"Passed over {each.path}: {each.error}." for each in reading.unreadable]
        return report(transaction, task, outcome, len(reading.unreadable), notes)
