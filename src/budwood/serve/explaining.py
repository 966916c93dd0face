"""An explanation as JSON: the prediction's fields, and pictures as data URLs."""

from dataclasses import dataclass, replace
from typing import Literal

from budwood.data import Decoded
from budwood.model.asking.explanation import explain
from budwood.model.asking.prediction import Predictor
from budwood.report.page import data_url, thumbnail_url
from budwood.results import Explanation, Prediction


@dataclass(frozen=True)
class KeptPicture:
    label: str
    similarity: float
    picture: str


@dataclass(frozen=True, kw_only=True)
class Explained(Prediction):
    heatmap: str
    shows: Literal["label", "anomaly"]
    nearest: list[KeptPicture]


def explained(predictor: Predictor, image: Decoded, with_kept_pictures: bool) -> Explained:
    [(_, explanation)] = explain(predictor, [image])
    assert isinstance(explanation, Explanation)
    nearest = explanation.nearest if with_kept_pictures else []
    return Explained(
        **vars(replace(explanation.prediction, heatmap=data_url(explanation.picture, "webp"))),
        shows=explanation.shows,
        nearest=[KeptPicture(n.label, n.similarity, thumbnail_url(n.picture)) for n in nearest],
    )
