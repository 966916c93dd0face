"""`evaluate`: predictions against labels, matched by name."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import fmean

import numpy as np
from PIL import Image

from budwood.data import Survey
from budwood.model.asking.prediction import BasePredictor, asked_experts, unknown_notes
from budwood.progress import Progress, track
from budwood.report.gallery import Verdict
from budwood.results import ClassResult, Cut, Evaluation, Mistake, Prediction
from budwood.wording import STALE, counted

WORST_MISTAKES = 24
CUTS = 20


def evaluate(
    predictor: BasePredictor,
    found: Survey,
    split: str | None,
    taught: set[bytes],
    progress: Progress,
) -> tuple[Evaluation, dict[bytes, Verdict]]:
    """The results, and each image's own by its hash."""
    manifest = predictor.manifest
    task = predictor.options.task
    learned = set(manifest.contents.classes(task))
    asked = {digest for digest, label in found.labels.items() if label in learned}
    notes = [*found.notes, *unknown_notes(manifest, None if task is None else [task])]
    if overlap := len(asked & taught):
        notes.append(
            f"The model was taught {counted(overlap, 'image')} of these, which flatters it."
        )

    confusion: defaultdict[str, Counter[str]] = defaultdict(Counter)
    mistakes: list[Mistake] = []
    unknown = 0
    judged: dict[bytes, Verdict] = {}
    verdicts: list[tuple[bool, bool]] = []  # of calibrated answers: accepted, and right
    is_stale = False
    # A promise and a normal class are also judged by what they do with classes never learned.
    experts = asked_experts(manifest, task)
    is_guarded = manifest.promises or any(expert.normal is not None for expert in experts)
    shown = found.labels.keys() if is_guarded else asked
    answers = track(predictor.predict(found.read(shown)), "Evaluating", len(shown), progress)
    for image, prediction in answers:
        assert isinstance(prediction, Prediction) and image.label is not None
        if prediction.accepted is not None:
            verdicts.append((prediction.accepted, prediction.label == image.label))
        is_stale |= prediction.stale
        verdict = judged[image.digest] = Verdict(image.label, prediction.label, prediction.score)
        if image.digest not in asked:
            judged[image.digest] = verdict._replace(caught=prediction.unknown)
            continue
        confusion[image.label][prediction.label] += 1
        unknown += prediction.unknown
        if prediction.label != image.label:
            picture = Image.fromarray(np.asarray(image.pixels))
            mistake = Mistake(image.name, image.label, prediction.label, prediction.score, picture)
            mistakes = sorted([*mistakes, mistake], key=lambda m: -m.score)[:WORST_MISTAKES]

    if is_stale:
        notes.append(STALE)
    rows, answered = sorted(confusion.items()), sum(confusion.values(), Counter[str]())
    per_class = {
        name: ClassResult(
            row.total(),
            row[name] / row.total(),
            row[name] / answered[name] if answered[name] else None,
        )
        for name, row in rows
    }
    evaluation = Evaluation(
        accuracy=sum(row[name] for name, row in rows) / len(asked) if asked else None,
        images=len(asked),
        per_class=per_class,
        unlearned=dict(Counter(name for name in found.labels.values() if name not in learned)),
        unknown=unknown / len(asked) if asked else None,
        confusion={name: dict(row) for name, row in rows},
        worst_mistakes=mistakes,
        split=split,
        skipped=len(found.skipped),
        notes=notes,
        balanced_accuracy=_mean(result.accuracy for result in per_class.values()),
        precision=_mean(result.precision or 0 for result in per_class.values()),
        curve=_curve([(judged[digest].score, judged[digest].is_right) for digest in asked]),
        accepted=sum(is_accepted for is_accepted, _ in verdicts) / len(shown) if verdicts else None,
        accepted_precision=_mean(is_right for is_accepted, is_right in verdicts if is_accepted),
        unlearned_unknown=_mean(v.caught for v in judged.values() if v.caught is not None),
    )
    return evaluation, judged


def _mean(values: Iterable[float]) -> float | None:
    return fmean(values) if (values := list(values)) else None


def _curve(scored: list[tuple[float, bool]]) -> list[Cut]:
    """At about equal steps of coverage. Answers of one score are taken together."""
    scores = np.array([score for score, _ in scored])
    correct = np.array([is_right for _, is_right in scored])
    shares = np.linspace(1, 0, CUTS + 1)[1:]
    leasts = dict.fromkeys(np.quantile(scores, shares, method="higher").tolist() if scored else [])
    return [
        Cut(least, float((scores >= least).mean()), float(correct[scores >= least].mean()))
        for least in leasts
    ]
