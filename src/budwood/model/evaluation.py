"""`evaluate`: predictions against labels, matched by name."""

from collections import Counter, defaultdict

import numpy as np
from PIL import Image

from budwood.data import Preprocessing, Source, survey
from budwood.model.prediction import BasePredictor
from budwood.progress import Progress, track
from budwood.results import ClassResult, Evaluation, Mistake, Prediction
from budwood.wording import counted

WORST_MISTAKES = 24


def evaluate(
    predictor: BasePredictor,
    source: Source,
    preprocessing: Preprocessing,
    taught: set[bytes],
    skip_bad: bool,
    progress: Progress,
) -> Evaluation:
    manifest = predictor.manifest
    found = survey(source, preprocessing, skip_bad=skip_bad, progress=progress)
    learned = set(manifest.contents.classes(predictor.options.task))
    asked = {digest for digest, label in found.labels.items() if label in learned}
    notes = list(found.notes)
    if overlap := len(asked & taught):
        notes.append(
            f"The model was taught {counted(overlap, 'image')} of these, which flatters it."
        )

    confusion: defaultdict[str, Counter[str]] = defaultdict(Counter)
    mistakes: list[Mistake] = []
    unknown = 0
    answers = track(predictor.predict(found.read(asked)), "Evaluating", len(asked), progress)
    for image, prediction in answers:
        assert isinstance(prediction, Prediction) and image.label is not None
        confusion[image.label][prediction.label] += 1
        unknown += prediction.unknown
        if prediction.label != image.label:
            picture = Image.fromarray(np.asarray(image.pixels))
            mistake = Mistake(image.name, image.label, prediction.label, prediction.score, picture)
            mistakes = sorted([*mistakes, mistake], key=lambda m: -m.score)[:WORST_MISTAKES]

    rows = sorted(confusion.items())
    return Evaluation(
        accuracy=sum(row[name] for name, row in rows) / len(asked) if asked else None,
        images=len(asked),
        per_class={name: ClassResult(row.total(), row[name] / row.total()) for name, row in rows},
        unlearned=dict(Counter(name for name in found.labels.values() if name not in learned)),
        unknown=unknown / len(asked) if asked else None,
        confusion={name: dict(row) for name, row in rows},
        worst_mistakes=mistakes,
        split=source.split,
        skipped=len(found.skipped),
        notes=notes,
    )
