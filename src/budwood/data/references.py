"""Finds the file that a table's cell names."""

import re
import unicodedata
from pathlib import Path, PureWindowsPath

from budwood.errors import DataError

URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)


def locate(reference: str, folder: Path) -> Path:
    if not reference:
        raise DataError("the path is empty")
    if URL.match(reference):
        raise DataError("it is a URL, and nothing is fetched: download the image first")
    written = reference.replace("\\", "/")
    if PureWindowsPath(reference).is_absolute() and not Path(written).is_absolute():
        raise DataError(f"the drive {PureWindowsPath(reference).drive} is not on this machine")
    # A name keeps its look but may change its Unicode form on the way from another system.
    forms = (written, unicodedata.normalize("NFC", written), unicodedata.normalize("NFD", written))
    try:
        return next(folder / form for form in forms if (folder / form).exists())
    except (StopIteration, OSError):
        raise DataError(f"no such file: {folder / written}") from None
