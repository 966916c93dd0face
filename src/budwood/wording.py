"""Counts, lists and sizes as they read in notes and refusals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

SHOWN = 10


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def listed(names: Iterable[str], most: int = SHOWN, quote: str = "'") -> str:
    """The first few names, and how many more there are."""
    quoted = [f"{quote}{name}{quote}" for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


class ImageNotes:
    """Gathers the notes on single images into one sentence for each kind."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, name: str, notes: Iterable[str]) -> None:
        for note in notes:
            self._counts[note] += 1
            if self._counts[note] <= 3:
                self._examples[note].append(name)

    def __iter__(self) -> Iterator[str]:
        for note, names in self._examples.items():
            count = self._counts[note]
            more = ", ..." if count > len(names) else "."
            yield f"{note}, in {counted(count, 'image')}: {listed(names)}{more}"


def sized(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def spanned(values: tuple[float, float]) -> str:
    return " to ".join(f"{value:,.10g}" for value in values)


def cause(error: Exception) -> str:
    """What a library's exception says, without the file name that the caller already gives."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
