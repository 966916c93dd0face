"""Counts, lists and sizes as they read in notes and refusals."""

from collections.abc import Iterable

SHOWN = 10


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def listed(names: Iterable[str], most: int = SHOWN, quote: str = "'") -> str:
    """The first few names, and how many more there are."""
    quoted = [f"{quote}{name}{quote}" for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def sized(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def cause(error: Exception) -> str:
    """What a library's exception says, without the file name that the caller already gives."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
