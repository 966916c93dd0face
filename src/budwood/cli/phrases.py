"""Lists and notes as they read in summaries."""

from collections.abc import Sequence


def listed(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def noted(notes: Sequence[str]) -> list[str]:
    return [line for note in notes for line in f"Note: {note}".split("\n")]
