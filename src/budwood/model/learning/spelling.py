"""Warns of a new class whose name looks like a slip for an old one's."""

from collections.abc import Iterable, Iterator
from itertools import islice

from budwood.wording import SHOWN

SHORTEST = 3  # Of names such as 'A' and 'B', any two are a letter apart.


def misspelling_notes(old: Iterable[str], new: Iterable[str]) -> list[str]:
    known = {pattern: name for name in old for pattern in _patterns(name)}
    pairs = ((name, next(filter(None, map(known.get, _patterns(name))), None)) for name in new)
    notes = (
        f"The new class '{name}' is spelled almost as '{like}' is. "
        "If they are one class, join them with `rename --merge`."
        for name, like in pairs
        if like is not None
    )
    return list(islice(notes, SHOWN))


def _patterns(name: str) -> Iterator[tuple[str, ...]]:
    """Two names share one if they differ by case, or by a letter that is changed, added or lost."""
    text = name.casefold()
    yield (text,)
    if len(text) >= SHORTEST:
        for at in range(len(text) + 1):
            yield text[:at], text[at:]
            if not text[at : at + 1].isdigit():  # Numbered classes are meant to differ so.
                yield text[:at], text[at + 1 :]
