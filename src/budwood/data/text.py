"""Bytes to text."""

import math
import re
from collections.abc import Iterable, Sequence

import charset_normalizer

from budwood.errors import DataError
from budwood.wording import cause

NAMES = {"utf_16": "UTF-16", "cp1252": "Windows-1252", "cp437": "code page 437"}
ADVICE = "Name its encoding with --encoding (such as gbk, cp932, cp1251 or cp1252), or use UTF-8."

# Any bytes are valid in a Western code page, so it is the names that show a wrong guess:
# other scripts come out as runs of accents, or as words with signs or capitals inside them.
_WIDE, _LETTER = r"[^\0-\x7f]", "[A-Za-zÀ-ÿ]"
_SIGN = r"[^\0-\x7fÀ-ÏÑ-Üß-ïñ-üœŒ‘’“”«»–—…°µ€®™²ºª\xa0]"
GARBLED = re.compile(
    rf"{_WIDE}{{3}}|(?<![A-Za-z0-9]){_WIDE}{{2}}(?![A-Za-z0-9])"
    rf"|(?:{_SIGN}|”){_LETTER}|{_LETTER}{_SIGN}|[a-zà-ÿ][À-Þ]|{_LETTER}[À-Þ][a-zà-ÿ]"
)


def read_text(
    raw: bytes, name: str, encoding: str | None, usual: Sequence[str]
) -> tuple[str, str | None]:
    """The text, and the encoding if it had to be guessed and is not UTF-8.

    Without `encoding`, it is the first of `usual` in which the bytes are valid.
    """
    if encoding:
        try:
            return raw.decode(encoding).removeprefix("\ufeff"), None
        except (LookupError, UnicodeError) as error:
            raise DataError(f"{name} cannot be read as {encoding}: {cause(error)}.") from error
    # The library's own ranking is made for prose, and takes short UTF-8 labels for Windows-1252.
    matches = charset_normalizer.from_bytes(
        raw, cp_isolation=list(usual), threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise DataError(f"{name} is not text in a known encoding. {ADVICE}")
    match = min(matches, key=lambda match: usual.index(match.encoding))
    return str(match), NAMES.get(match.encoding)


def refuse_garbled(names: Iterable[str], guess: str | None, where: object) -> None:
    if guess not in (None, NAMES["utf_16"]) and (name := next(filter(GARBLED.search, names), None)):
        raise DataError(f"{where} is not UTF-8, and as {guess} it has the name {name!r}. {ADVICE}")
