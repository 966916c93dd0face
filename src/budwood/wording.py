"""Counts, lists and sizes as they read in notes and refusals."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

SHOWN = 10
STALE = (
    "The model has changed since it was calibrated, so its promise is stale and accepts nothing. "
    "Calibrate it again."
)
# Control codes, line separators, overrides of the writing direction, and undecodable bytes.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with whatever a terminal would act on spelled out, as in `\\x1b`."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    text = printable(text)
    # Spreadsheets skip leading spaces, and some accept the full-width signs too.
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text


def percent(share: float) -> str:
    """With as many digits as it was given with."""
    return f"{100 * share:g}%"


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
