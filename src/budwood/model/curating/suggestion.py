"""`suggest`: the pictures whose labels would teach the most."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from budwood.errors import BudwoodError
from budwood.experts.expert import Expert
from budwood.experts.insight import selection, similarity
from budwood.model.asking.prediction import Predictor
from budwood.model.methods.experts import ensemble_of
from budwood.model.reading import Reading, once_each
from budwood.results import Prediction, Suggestion
from budwood.wording import counted

POOL = 4096  # the most doubtful images, which are compared with each other
CLOSE = 0.5  # the margin under which a second class is worth naming
UNUSUAL = 0.8  # the unknown level past which it is the reason


class Candidate(NamedTuple):
    doubt: float
    digest: bytes
    prediction: Prediction
    point: Tensor


def check_count(count: int) -> None:
    if not 1 <= count <= POOL:
        raise BudwoodError(f"Ask for 1 to {POOL:,} pictures, not {count}.")


def suggest(predictor: Predictor, reading: Reading, count: int) -> dict[bytes, Suggestion]:
    """By the hashes of their images, the best first."""
    method, task = predictor.opened.method, predictor.options.task
    ensemble = ensemble_of(method, "inspect")
    experts = [expert for name, expert in ensemble.experts.items() if task in (None, name)]
    views = similarity.content_views(set.intersection(*(set(e.network.views) for e in experts)))

    def candidates() -> Iterator[Candidate]:
        images = once_each(reading.images("Predicting"), but=method.seen_images())
        for image, prediction, answer in predictor.answers(images):
            doubt = selection.doubt(_margin(prediction), prediction.unknown_level)
            point = similarity.points(answer.features, views)[0]
            yield Candidate(doubt, image.digest, prediction, point)

    if not (pool := heapq.nlargest(POOL, candidates(), key=lambda each: each[:2])):
        return {}
    points = torch.stack([each.point for each in pool])
    asked = {each.prediction.task for each in pool}
    taught, targets = _taught(
        [e for e in experts if e.name in asked and e.can_learn], views, points
    )
    picks = selection.herd(points, torch.tensor([each.doubt for each in pool]), taught, count)

    unknown = [place for place, each in enumerate(pool) if each.prediction.unknown]
    found = selection.possible_classes(points[unknown], taught, targets)
    groups = [{unknown[member] for member in group} for group in found]
    groups = [group for group in groups if not group.isdisjoint(picks)]
    return {pool[pick].digest: _suggestion(pool[pick].prediction, pick, groups) for pick in picks}


def _taught(experts: Sequence[Expert], views: Sequence[str], like: Tensor) -> tuple[Tensor, Tensor]:
    """The images that the experts hold rows of, and a number for each one's class."""
    points, targets, classes = [like[:0]], [torch.empty(0, dtype=torch.long)], 0
    for expert in experts:
        rows = expert.statistics().rows
        points.append(similarity.points(rows, views))
        targets.append(rows.targets(expert.classes) + classes)
        classes += len(expert.classes)
    return torch.cat(points), torch.cat(targets)


def _margin(prediction: Prediction) -> float:
    return prediction.score - sum(second.score for second in prediction.top[1:2])


def _suggestion(prediction: Prediction, place: int, groups: Sequence[set[int]]) -> Suggestion:
    number = next((n for n, group in enumerate(groups, start=1) if place in group), None)
    if number is not None:
        images = counted(len(groups[number - 1]), "unknown picture")
        reason = f"possible new class {number}: one of {images} that are alike"
    elif prediction.unknown:
        reason = "unknown: unlike the taught pictures"
    elif _margin(prediction) < CLOSE:
        reason = "torn between " + " and ".join(
            f"'{each.label}' ({each.score:.0%})" for each in prediction.top
        )
    elif prediction.unknown_level > UNUSUAL:
        reason = f"nearly unknown: stranger than {prediction.unknown_level:.0%} of taught pictures"
    else:
        reason = f"probably right ({prediction.score:.0%}), but few taught pictures are like it"
    path, label, score, task = prediction.path, prediction.label, prediction.score, prediction.task
    return Suggestion(path, label, reason, score, task, number)
