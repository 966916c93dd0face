"""Which pictures a report shows: some of every class and mix-up, however many there are."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

MOST_PICTURES = 600  # unless there are more classes and mix-ups than that
MOST_OF_A_MIX_UP = 48
MOST_RIGHT_OF_A_CLASS = 4
WORST_MISTAKES = 12

Key = TypeVar("Key")


class Verdict(NamedTuple):
    label: str
    predicted: str
    score: float
    caught: bool | None = None  # for a class never learned: whether it was marked unknown
    anomaly: float | None = None

    @property
    def is_right(self) -> bool:
        return self.label == self.predicted

    @property
    def is_mistake(self) -> bool:
        return self.caught is None and not self.is_right

    @property
    def dullness(self) -> tuple[float, float]:
        """A confident mistake that was not caught tells the most, then a doubtful right answer."""
        if self.is_right:
            return self.score, -(self.anomaly or 0)
        return bool(self.caught) - self.score, self.anomaly or 0


class Example(NamedTuple):
    """Its pictures are data URLs."""

    path: str
    verdict: Verdict
    picture: str  # as the model saw it
    heatmap: str | None = None
    shows: str | None = None  # as in an `Explanation`


def select(verdicts: Mapping[Key, Verdict]) -> set[Key]:
    """Each cell of the confusion matrix gives its most telling image, then its next, in turn."""
    telling_first = sorted(verdicts, key=lambda key: verdicts[key].dullness)
    cells: defaultdict[tuple[str, str], list[Key]] = defaultdict(list)
    for key in telling_first:
        cells[verdicts[key][:2]].append(key)
    turns = {
        key: turn
        for (label, predicted), keys in cells.items()
        for turn, key in enumerate(
            keys[: MOST_RIGHT_OF_A_CLASS if label == predicted else MOST_OF_A_MIX_UP]
        )
    }
    chosen = sorted(turns, key=turns.__getitem__)[: max(MOST_PICTURES, len(cells))]
    mistakes = [key for key in telling_first if verdicts[key].is_mistake]
    return {*chosen, *mistakes[:WORST_MISTAKES]}


def by_cell(examples: Iterable[Example]) -> Mapping[tuple[str, str], list[Example]]:
    cells = defaultdict(list)
    for example in examples:
        cells[example.verdict[:2]].append(example)
    return cells


def of_unlearned(examples: Iterable[Example]) -> Mapping[str, list[Example]]:
    classes = defaultdict(list)
    for example in examples:
        if example.verdict.caught is not None:
            classes[example.verdict.label].append(example)
    return classes


def worst_mistakes(examples: Iterable[Example]) -> list[Example]:
    return [example for example in examples if example.verdict.is_mistake][:WORST_MISTAKES]
