"""Counts, lists and sizes as they read in notes and refusals."""

from collections.abc import Iterable

SHOWN = 10


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def listed(names: Iterable[str]) -> str:
    """The first few names, quoted, and how many more there are."""
    quoted = [f"'{name}'" for name in names]
    more = f" and {len(quoted) - SHOWN:,} more" if len(quoted) > SHOWN else ""
    return ", ".join(quoted[:SHOWN]) + more


def sized(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def cause(error: Exception) -> str:
    """What a library's exception says, without the file name that the caller already gives."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
