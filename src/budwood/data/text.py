"""Bytes to text."""

import math
from collections.abc import Sequence

import charset_normalizer

from budwood.errors import DataError


def read_text(raw: bytes, encodings: Sequence[str], name: str) -> tuple[str, str]:
    """The text and its encoding: the first of `encodings` in which the bytes are valid."""
    # The library's own ranking is made for prose, and takes short UTF-8 labels for Windows-1252.
    matches = charset_normalizer.from_bytes(
        raw, cp_isolation=list(encodings), threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise DataError(f"{name} is not text in a known encoding. Save it as UTF-8.")
    match = min(matches, key=lambda match: encodings.index(match.encoding))
    return str(match), match.encoding
