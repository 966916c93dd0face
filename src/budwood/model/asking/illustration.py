"""`evaluate --report`: the images that the page shows, read once more, with their heat maps."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from PIL import Image

from budwood.data import Decoded, Survey
from budwood.errors import ModelError
from budwood.model.asking.explanation import explain
from budwood.model.asking.prediction import Predictor
from budwood.progress import Progress, track
from budwood.report.gallery import Example, Verdict, select
from budwood.report.page import thumbnail_url
from budwood.results import Explanation, Unreadable


def illustrate(
    predictor: Predictor, found: Survey, verdicts: Mapping[bytes, Verdict], progress: Progress
) -> Iterator[Example]:
    chosen = select(verdicts)
    explained = _with_explanations(predictor, found.read(chosen))
    for image, why in track(explained, "Drawing the report", len(chosen), progress):
        verdict, picture = verdicts[image.digest], Image.fromarray(np.asarray(image.pixels))
        example = Example(image.name, verdict, thumbnail_url(picture))
        # With --fast, a close call may have gone the other way.
        if isinstance(why, Explanation) and why.prediction.label == verdict.predicted:
            example = example._replace(heatmap=thumbnail_url(why.picture), shows=why.shows)
        yield example


def _with_explanations(
    predictor: Predictor, images: Iterable[Decoded]
) -> Iterator[tuple[Decoded, Explanation | Unreadable | None]]:
    try:
        return explain(predictor, images)
    except ModelError:  # This kind of model has no heat maps.
        return ((image, None) for image in images)
