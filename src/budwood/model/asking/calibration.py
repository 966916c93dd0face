"""`calibrate`: the threshold past which answers are as precise as the user needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from budwood.errors import BudwoodError, DataError, ModelError
from budwood.experts.acceptance import is_familiar
from budwood.model.asking import risk
from budwood.model.asking.prediction import Predictor, asked_experts
from budwood.model.reading import Reading, once_each
from budwood.model.repository import Repository
from budwood.results import Calibration, Measure, Prediction
from budwood.store import Manifest
from budwood.store.manifest import PromiseRecord
from budwood.store.promises import fingerprint
from budwood.wording import counted, listed, percent


@dataclass(frozen=True)
class Terms:
    """What is asked for: of all classes' answers, or of those that give one `label`."""

    precision: float
    confidence: float
    label: str | None

    def __post_init__(self) -> None:
        for name, share in (("precision", self.precision), ("confidence", self.confidence)):
            if not 0 < share < 1:
                raise BudwoodError(
                    f"The {name} must lie between 0 and 1, such as 0.95, and not be {share:g}."
                )


def calibrate(
    repository: Repository, predictor: Predictor, reading: Reading, taught: set[bytes], terms: Terms
) -> Calibration:
    manifest, task = predictor.opened.manifest, predictor.options.task
    if terms.label is not None and terms.label not in manifest.contents.classes(task):
        where = f"The task '{task}'" if task else "The model"
        raise ModelError(f"{where} has no class '{terms.label}'.")
    images = once_each(reading.images("Calibrating"), but=taught)
    answers = [(p, str(image.label)) for image, p in predictor.predict(images)]
    labelled = [(p, label) for p, label in answers if isinstance(p, Prediction)]
    if not labelled:
        raise DataError(
            "There are no readable images that the model was not taught, and those that it was "
            "would flatter it. Calibrate on other ones."
        )

    measure = _measure(manifest, task, terms.label)
    covered = [(p, label) for p, label in labelled if terms.label in (None, p.label)]
    eligible = [(p, label) for p, label in covered if is_familiar(p.unknown_level)]
    certainties = [p.score if measure == "score" else -(p.anomaly or 0) for p, _ in eligible]
    correct = [p.label == label for p, label in eligible]
    least = risk.acceptable(certainties, correct, terms.precision, terms.confidence)
    accepted = 0 if least is None else sum(certainty >= least for certainty in certainties)
    promise = PromiseRecord(
        task=task,
        **vars(terms),
        measure=measure,
        threshold=None if least is None else abs(least),
        fingerprint=fingerprint(manifest, task),
    )

    notes = list(_data_notes(manifest, task, reading, [label for _, label in labelled]))
    if least is None:
        notes.append(_why_none(terms, correct))
    with repository.transaction() as transaction:
        if fingerprint(transaction.basis, task) != promise.fingerprint:
            raise ModelError("The model changed while it was being calibrated. Run this again.")
        earlier = transaction.basis.promises
        transaction.amend(promises=[*(p for p in earlier if not p.overlaps(promise)), promise])
        if any(p.overlaps(promise) and (p.task, p.label) != (task, terms.label) for p in earlier):
            notes.append("This replaces an earlier promise that covered some of the same answers.")
        subject = "" if terms.label is None else f" '{terms.label}'"
        transaction.save(f"calibrated{subject} to a precision of {percent(terms.precision)}")
        return Calibration(
            revision=transaction.saved.revision,
            **promise.model_dump(exclude={"fingerprint"}),
            coverage=accepted / max(1, len(covered)),
            images=len(covered),
            unreadable=reading.unreadable,
            notes=notes,
        )


def _measure(manifest: Manifest, task: str | None, label: str | None) -> Measure:
    """A part is passed as good for looking ordinary, which tells even where no defect is known."""
    are_normal = (
        name == expert.normal
        for expert in asked_experts(manifest, task)
        for name in expert.classes
        if label in (None, name)
    )
    return "anomaly" if all(are_normal) else "score"


def _data_notes(
    manifest: Manifest, task: str | None, reading: Reading, labels: Sequence[str]
) -> Iterator[str]:
    if left_out := reading.source.count - len(reading.unreadable) - len(labels):
        yield f"Left out {counted(left_out, 'image')} that were taught to the model, or repeated."
    if unlearned := sorted(set(labels).difference(manifest.contents.classes(task))):
        yield f"The model lacks {listed(unlearned)}, so any answer to those counts as wrong."


def _why_none(terms: Terms, correct: Sequence[bool]) -> str:
    fewest = risk.fewest_answers(terms.precision, terms.confidence)
    if len(correct) < fewest:
        return (
            f"That promise takes at least {fewest:,} answers that are not unknown, all right, and "
            f"there were {len(correct):,}. Add images, or ask for less precision or confidence."
        )
    return (
        f"Of the {len(correct):,} answers that are not unknown, {sum(correct) / len(correct):.1%} "
        "were right, and even the surest had too many mistakes. Teach the model more, add images, "
        "or ask for less."
    )
