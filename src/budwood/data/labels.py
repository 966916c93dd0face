"""Labels as class names."""

import unicodedata
from collections.abc import Sequence

from budwood.data import limits
from budwood.errors import DataError


def class_name(label: object, names: Sequence[object] | None = None) -> str:
    """The class of a cell or a caller's value. Integers index `names`, if there are any."""
    if label is None:
        raise DataError("the label is null")
    if isinstance(label, str):
        return _checked(label.strip())
    if not isinstance(label, int) or isinstance(label, bool):
        raise DataError(f"the label is a {type(label).__name__}, not text or an integer")
    if not names:
        return str(label)
    if not 0 <= label < len(names):
        raise DataError(f"label {label} is not one of the {len(names)} named classes")
    return class_name(str(names[label]))


def _checked(text: str) -> str:
    if not text:
        raise DataError("the label is empty")
    limits.LABEL_LENGTH.check(len(text), "the label")
    # Cs marks the bytes of a file name that are not text; Cc a line break or terminal escape.
    if not text.isprintable() and any(unicodedata.category(c) in ("Cc", "Cs") for c in text):
        raise DataError(f"the label {text!r} holds a control character or bytes that are not text")
    return unicodedata.normalize("NFC", text)
