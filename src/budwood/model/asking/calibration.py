"""`calibrate`: the threshold past which answers are as precise as the user needs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from budwood.errors import BudwoodError, DataError, ModelError
from budwood.experts import policy
from budwood.experts.acceptance import is_familiar
from budwood.experts.insight import similarity
from budwood.model.asking import risk
from budwood.model.asking.prediction import Predictor, asked_experts
from budwood.model.asking.taught import Taught, marked
from budwood.model.reading import Reading, once_each
from budwood.model.repository import Repository
from budwood.results import Calibration, Measure, Prediction
from budwood.store import Manifest
from budwood.store.manifest import PromiseRecord
from budwood.store.promises import Promises, fingerprint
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


class Sighting(NamedTuple):
    prediction: Prediction
    label: str
    mark: Tensor
    point: Tensor | None  # in the views of a scene, if the model has any

    @property
    def is_right(self) -> bool:
        return self.prediction.label == self.label


def calibrate(
    repository: Repository, predictor: Predictor, reading: Reading, taught: Taught, terms: Terms
) -> Calibration:
    manifest, task = predictor.opened.manifest, predictor.options.task
    if terms.label is not None and terms.label not in manifest.contents.classes(task):
        where = f"The task '{task}'" if task else "The model"
        raise ModelError(f"{where} has no class '{terms.label}'.")
    sightings = _untaught(predictor, reading, taught)
    evidence = list(_one_of_each_burst(sightings, taught))

    measure = _measure(manifest, task, terms.label)
    covered = [each for each in evidence if terms.label in (None, each.prediction.label)]
    eligible = [each for each in covered if is_familiar(each.prediction.unknown_level)]
    certainties = [p.score if measure == "score" else -(p.anomaly or 0) for p, *_ in eligible]
    correct = [each.is_right for each in eligible]
    least = risk.acceptable(certainties, correct, terms.precision, terms.confidence)
    ranked = zip(eligible, certainties, strict=True)
    accepted = [each for each, certainty in ranked if least is not None and certainty >= least]
    measured = sorted({each.prediction.task for each in accepted if each.is_right})
    promise = PromiseRecord(
        task=task,
        **vars(terms),
        measure=measure,
        threshold=None if least is None else abs(least),
        fingerprint=fingerprint(manifest, task),
        experts=measured if predictor.opened.method.has_tasks else None,
    )

    notes = list(_data_notes(manifest, task, reading, sightings, len(evidence)))
    asked = [e.name for e in asked_experts(manifest, task) if terms.label in (None, *e.classes)]
    if least is None:
        notes.append(_why_none(terms, correct))
    elif promise.experts and (unmeasured := [name for name in asked if name not in measured]):
        notes.append(
            f"The data did not measure {listed(unmeasured)}, whose answers go to a person."
        )
    with repository.transaction() as transaction:
        if fingerprint(transaction.basis, task) != promise.fingerprint:
            raise ModelError("The model changed while it was being calibrated. Run this again.")
        earlier = Promises(transaction.basis, task)
        rivals = earlier.rivals(terms.label)
        if least is None and any(each in earlier.working for each in rivals):
            notes.append("The earlier promise stays as it was.")
        else:
            if any(each.label != terms.label for each in rivals):
                notes.append("This replaces an earlier promise that covered some of these answers.")
            others = [each for each in transaction.basis.promises if each not in rivals]
            transaction.amend(promises=[*others, promise])
            subject = "" if terms.label is None else f" '{terms.label}'"
            transaction.save(f"calibrated{subject} to a precision of {percent(terms.precision)}")
        return Calibration(
            revision=transaction.saved.revision,
            **promise.model_dump(exclude={"fingerprint", "experts"}),
            coverage=len(accepted) / max(1, len(covered)),
            images=len(covered),
            unreadable=reading.unreadable,
            notes=notes,
            saved=transaction.saved is not transaction.basis,
        )


def _untaught(predictor: Predictor, reading: Reading, taught: Taught) -> list[Sighting]:
    images = (image for image in once_each(reading.images("Calibrating")) if image not in taught)
    experts = asked_experts(predictor.manifest, predictor.options.task)
    views = similarity.scene_views(set.intersection(*(set(expert.views) for expert in experts)))
    sightings = []
    for image, prediction, answer in predictor.answers(images):
        if prediction.task in taught.untold:
            raise ModelError(
                f"The task '{prediction.task}' came in a file that does not say which images it "
                "was taught, and those would flatter it. Pack it again, and add the new file."
            )
        point = similarity.points(answer.features, views)[0].half() if views else None
        sightings.append(Sighting(prediction, str(image.label), marked(image), point))
    if not sightings:
        raise DataError(
            "There are no readable images that the model was not taught, and those that it was "
            "would flatter it. Calibrate on other ones."
        )
    return sightings


def _one_of_each_burst(sightings: Sequence[Sighting], taught: Taught) -> Iterator[Sighting]:
    """Near-duplicates are right or wrong together, so they are one piece of evidence."""
    classes = defaultdict(list)
    for each in sightings:
        classes[each.label].append(each)
    for own in classes.values():
        marks = torch.stack([each.mark for each in own])
        twins = [*similarity.twins(marks, len(own), taught.reach(own[0].prediction.task, marks))]
        if points := [each.point for each in own if each.point is not None]:
            scenes = torch.stack(points).float()
            reach = policy.BURST * 2 * float(scenes.var(dim=0, correction=0).sum())
            twins += similarity.twins(scenes, len(own), reach)
        repeats = {later for later, _, _ in twins}
        yield from (each for place, each in enumerate(own) if place not in repeats)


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
    manifest: Manifest, task: str | None, reading: Reading, found: Sequence[Sighting], scenes: int
) -> Iterator[str]:
    if left_out := reading.source.count - len(reading.unreadable) - len(found):
        yield f"Left out {counted(left_out, 'image')} that were taught to the model, or copies."
    if scenes < len(found):
        yield f"Bursts count once, so {len(found):,} images are {counted(scenes, 'scene')}."
    if unlearned := sorted({each.label for each in found} - {*manifest.contents.classes(task)}):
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
