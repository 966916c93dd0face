"""`evaluate`: predictions against labels, matched by name."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from statistics import fmean

import numpy as np
from PIL import Image

from budwood.data import Survey
from budwood.model.asking.prediction import BasePredictor
from budwood.model.asking.taught import Taught
from budwood.progress import Progress, track
from budwood.report.gallery import Verdict
from budwood.results import ClassResult, Cut, Evaluation, Mistake, Prediction, Screening
from budwood.wording import counted, listed

WORST_MISTAKES = 24
CUTS = 20

Answered = Collection[tuple[str, Prediction]]  # each with its image's label


def evaluate(
    predictor: BasePredictor, found: Survey, split: str | None, taught: Taught, progress: Progress
) -> tuple[Evaluation, dict[bytes, Verdict]]:
    """The results, and each image's own by its hash."""
    learned = set(predictor.manifest.contents.classes(predictor.options.task))
    asked = {digest for digest, label in found.labels.items() if label in learned}
    # A promise and a normal class are also judged by what they do with classes never learned.
    shown = found.labels.keys() if predictor.manifest.promises or predictor.normals else asked
    answers: dict[bytes, tuple[str, Prediction]] = {}
    known = set()
    predicted = track(predictor.predict(found.read(shown)), "Evaluating", len(shown), progress)
    for image, prediction in predicted:
        assert isinstance(prediction, Prediction) and image.label is not None
        answers[image.digest] = image.label, prediction
        if image.digest in asked and image in taught:
            known.add(image.digest)

    untold = taught.untold & {prediction.task for _, prediction in answers.values()}
    notes = [*found.notes, *predictor.notes(), *_flattery(len(known), len(asked), untold)]
    left_out = known if known != asked else set()
    answers = {digest: each for digest, each in answers.items() if digest not in left_out}
    judged = {
        digest: Verdict(label, p.label, p.score, None if digest in asked else p.unknown, p.anomaly)
        for digest, (label, p) in answers.items()
    }
    own = [(label, p) for label, p in answers.values() if label in learned]
    confusion: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for label, prediction in own:
        confusion[label][prediction.label] += 1
    rows = sorted(confusion.items())
    precisions = _precisions(answers.values(), learned, predictor.normals)
    per_class = {
        name: ClassResult(row.total(), row[name] / row.total(), precisions.get(name))
        for name, row in rows
    }
    is_calibrated = any(p.accepted is not None for _, p in answers.values())
    evaluation = Evaluation(
        accuracy=_mean(p.label == label for label, p in own),
        images=len(own),
        per_class=per_class,
        unlearned=dict(Counter(name for name in found.labels.values() if name not in learned)),
        unknown=_mean(p.unknown for _, p in own),
        confusion={name: dict(row) for name, row in rows},
        worst_mistakes=_worst_mistakes(found, judged),
        split=split,
        skipped=len(found.skipped),
        notes=notes,
        balanced_accuracy=_mean(result.accuracy for result in per_class.values()),
        precision=_mean(result.precision or 0 for result in per_class.values()),
        curve=_curve([(p.score, p.label == label) for label, p in own]),
        accepted=_mean(bool(p.accepted) for _, p in answers.values()) if is_calibrated else None,
        accepted_precision=_mean(p.label == label for label, p in answers.values() if p.accepted),
        unlearned_unknown=_mean(v.caught for v in judged.values() if v.caught is not None),
        screening=_screening(answers.values(), predictor.normals) if predictor.normals else None,
        taught=len(left_out),
    )
    return evaluation, judged


def _flattery(known: int, asked: int, untold: Collection[str]) -> Iterator[str]:
    images = counted(known, "image")
    if 0 < known < asked:
        yield f"Left out {images} that the model was taught, or copies, which would flatter it."
    elif known:
        yield f"The model was taught all {images} of its classes here, which flatters it."
    if untold:
        yield (
            f"The file of {listed(sorted(untold))} did not say which images were taught. "
            "Any of them here flatters it."
        )


def _passes(prediction: Prediction, normals: Mapping[str, str]) -> bool:
    return normals.get(prediction.task) == prediction.label and not prediction.unknown


def _precisions(
    answers: Answered, learned: Collection[str], normals: Mapping[str, str]
) -> dict[str, float]:
    """A good class's is that of the parts that pass, whether or not their defect has a name."""
    right = defaultdict(list)
    for label, p in answers:
        if _passes(p, normals) if normals.get(p.task) == p.label else label in learned:
            right[p.label].append(p.label == label)
    return {name: fmean(each) for name, each in right.items()}


def _screening(answers: Answered, normals: Mapping[str, str]) -> Screening:
    good = [p for label, p in answers if label in normals.values()]
    defects = [p for label, p in answers if label not in normals.values() and p.task in normals]
    passed, good_passed = (sum(_passes(p, normals) for p in each) for each in (defects, good))
    return Screening(len(defects), passed, len(good), len(good) - good_passed)


def _worst_mistakes(found: Survey, judged: Mapping[bytes, Verdict]) -> list[Mistake]:
    mistakes = (digest for digest, verdict in judged.items() if verdict.is_mistake)
    worst = sorted(mistakes, key=lambda digest: -judged[digest].score)[:WORST_MISTAKES]
    images = {image.digest: image for image in found.read(set(worst))}
    return [
        Mistake(images[d].name, *judged[d][:3], Image.fromarray(np.asarray(images[d].pixels)))
        for d in worst
    ]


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
