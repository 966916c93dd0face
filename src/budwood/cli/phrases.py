"""Lists, sizes and notes as they read in summaries."""

from collections.abc import Sequence


def listed(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def sized(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def noted(notes: Sequence[str]) -> list[str]:
    return [line for note in notes for line in f"Note: {note}".split("\n")]
