"""The table of results as text, the same for the terminal and the page."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from budwood.bench.summary import Result
from budwood.wording import sized

SETTINGS = ("Needs", "Protocol")


@dataclass(frozen=True)
class Table:
    """A marked accuracy has a note, by that number, on how it differs from its source."""

    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    common: str  # the settings that all rows share, and that so need no column

    @classmethod
    def of(cls, results: Sequence[Result]) -> Self:
        # Differences that the same rows have share a note.
        shared = defaultdict(list)
        for difference in dict.fromkeys(each for r in results for each in r.differences):
            methods = tuple(r.method for r in results if difference in r.differences)
            shared[methods].append(difference)
        notes = ["; ".join(differences) for differences in shared.values()]

        def marks(result: Result) -> str:
            return "".join(f"[{n}]" for n, rows in enumerate(shared, 1) if result.method in rows)

        columns: dict[str, Callable[[Result], str]] = {
            "Method": lambda r: r.method + (f" (K={r.rank})" if r.rank else ""),
            "Needs": lambda r: needs_in_words(r.needs),
            "Protocol": lambda r: r.protocol.name,
            "Accuracy": lambda r: _percent(r.accuracy, r.deviation),
            "Differs": marks,
            "Published": lambda r: _percent(p.accuracy, p.deviation) if (p := r.published) else "",
            "Gain": lambda r: _points(r.gain),
            "Paper's gain": lambda r: _points(r.published.gain if r.published else None),
            "Seeds": lambda r: str(len(r.accuracies)),
            "Forgetting": lambda r: _percent(r.forgetting),
            "Params": lambda r: _millions(r.parameters),
            "Paper's params": lambda r: _millions(r.published.parameters if r.published else None),
            "Experts": lambda r: "" if r.experts is None else f"{round(r.experts, 1):g}",
            "Stored": lambda r: sized(r.stored_bytes),
            "Time": lambda r: f"{r.seconds:,.1f} s",
            "CPU": lambda r: f"{r.cpu_seconds:,.1f} s",
        }
        cells = {name: [cell(result) for result in results] for name, cell in columns.items()}
        alike = [name for name in SETTINGS if len(set(cells[name])) == 1]
        common = " ".join(f"{name}: {cells[name][0]}." for name in alike)
        shown = {name: cells[name] for name in cells if any(cells[name]) and name not in alike}
        rows = [list(row) for row in zip(*shown.values(), strict=True)]
        return cls(list(shown), rows, notes, common)

    @property
    def text_columns(self) -> int:
        return 1 + sum(name in self.header for name in SETTINGS)


def needs_in_words(needs: Sequence[str]) -> str:
    return ", ".join(need.replace("_", " ") for need in needs) or "nothing"


def _percent(share: float | None, deviation: float | None = None) -> str:
    spread = "" if deviation is None else f" ± {100 * deviation:.2f}"
    return "" if share is None else f"{share:.2%}{spread}"


def _points(gain: float | None) -> str:
    return "" if gain is None else f"{100 * gain:+.2f}"


def _millions(count: float | None) -> str:
    return "" if count is None else f"{count / 1e6:.2f}M"
