"""The table of results as text, the same for the terminal, the page and LaTeX."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from budwood.bench.summary import Result
from budwood.wording import sized

IN_THE_HEADING = ("pretraining", "only_features")


class Column(NamedTuple):
    name: str
    meaning: str
    text: Callable[[Result], str]
    merit: Callable[[Result], float] | None = None  # The best row has the most.


class Cell(NamedTuple):
    text: str
    is_best: bool


class Block(NamedTuple):
    heading: str  # what its rows were given
    rows: list[list[Cell]]


def _metric(name: str, field: str, meaning: str, sign: int = 1) -> Column:
    def text(result: Result) -> str:
        return _percent(getattr(result, field), result.deviations.get(field))

    # Rounded as it is shown, so that rows which look alike are marked alike.
    return Column(name, meaning, text, lambda r: round(sign * (getattr(r, field) or 0), 4))


# fmt: off
NEEDS = Column("Needs", "What it asked for beyond labelled images and those features.",
               lambda r: needs_in_words([need for need in r.needs if need not in IN_THE_HEADING]))
METRICS = (
    _metric("Accuracy", "accuracy", "The mean over tasks at the end, ± its deviation over seeds."),
    _metric("Average", "average_accuracy", "Average incremental accuracy: the mean, over the ends "
            "of the tasks, of the accuracy on all that had been taught."),
    _metric("Forgetting", "forgetting",
            "The mean fall from an earlier task's best accuracy to its last.", -1),
    _metric("BWT", "backward_transfer", "Backward transfer: the mean change in an earlier task's "
            "accuracy, from when it was learned to the end."),
)
FIGURES = (
    Column("Published", "The source's accuracy.",
           lambda r: _percent(p.accuracy, p.deviation) if (p := r.published) else ""),
    Column("Gain", "Points of accuracy over the row head.", lambda r: _points(r.gain)),
    Column("Paper's gain", "The source's gain.",
           lambda r: _points(r.published.gain if r.published else None)),
    Column("Seeds", "The runs that each figure is the mean of.", lambda r: str(len(r.accuracies))),
    Column("Params", "The backbone, the heads and every adapter, with a bit as 1/32.",
           lambda r: _millions(r.parameters)),
    Column("Paper's params", "The source's count.",
           lambda r: _millions(r.published.parameters if r.published else None)),
    Column("Experts", "How many it grew.",
           lambda r: "" if r.experts is None else f"{round(r.experts, 1):g}"),
    Column("Stored", "What it keeps beside any pretrained network.",
           lambda r: sized(r.stored_bytes)),
    Column("Time", "What one run spent learning, without the making of the stored features.",
           lambda r: f"{r.seconds:,.1f} s"),
    Column("CPU", "The same in processor time.", lambda r: f"{r.cpu_seconds:,.1f} s"),
)
# fmt: on
METHOD = Column(
    "Method",
    "With the settings that --set gave it, and any rank K.",
    lambda r: r.label + (f" (K={r.rank})" if r.rank else ""),
)


class Table:
    """Rows that were given the same stand in one block, the most accurate first.

    Only within a block is a figure marked as the best. The largest block leads.
    """

    def __init__(self, results: Sequence[Result]) -> None:
        sizes, blocks = Counter(result.peers for result in results), defaultdict(list)
        for result in sorted(results, key=lambda r: (-sizes[r.peers], -r.accuracy)):
            blocks[result.peers].append(result)
        self.results = results = [result for block in blocks.values() for result in block]

        # Differences that the same rows have share a note.
        shared = defaultdict(list)
        for difference in dict.fromkeys(each for r in results for each in r.differences):
            shared[tuple(id(r) for r in results if difference in r.differences)].append(difference)
        self.notes = ["; ".join(differences) for differences in shared.values()]
        differs = Column(
            "Differs",
            "The notes on how the row departs from its source.",
            lambda r: "".join(f"[{n}]" for n, rows in enumerate(shared, 1) if id(r) in rows),
        )

        hidden = [NEEDS] * (len(set(map(NEEDS.text, results))) == 1)
        self.text_columns = 2 - len(hidden)
        every = METHOD, NEEDS, *METRICS, differs, *FIGURES
        self.columns = [c for c in every if c not in hidden and any(map(c.text, results))]
        self.blocks = [
            Block(
                _heading(block[0], hidden),
                [[Cell(c.text(r), _is_best(c, r, block)) for c in self.columns] for r in block],
            )
            for block in blocks.values()
        ]


def _heading(result: Result, hidden: Sequence[Column]) -> str:
    given = {"Networks": " + ".join(result.networks) or "none", "Features": result.features}
    given |= {column.name: column.text(result) for column in hidden}
    given["Protocol"] = result.protocol["name"]
    return " ".join(f"{name}: {text}." for name, text in given.items())


def needs_in_words(needs: Sequence[str]) -> str:
    return ", ".join(need.replace("_", " ") for need in needs) or "nothing"


def _is_best(column: Column, result: Result, block: Sequence[Result]) -> bool:
    if column.merit is None:
        return False
    merits = list(map(column.merit, block))
    return min(merits) < column.merit(result) == max(merits)


def _percent(share: float | None, deviation: float | None = None) -> str:
    spread = "" if deviation is None else f" ± {100 * deviation:.2f}"
    return "" if share is None else f"{share:z.2%}{spread}"


def _points(gain: float | None) -> str:
    return "" if gain is None else f"{100 * gain:+.2f}"


def _millions(count: float | None) -> str:
    return "" if count is None else f"{count / 1e6:.2f}M"
