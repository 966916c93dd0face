"""Labels as class names."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from budwood.data import limits
from budwood.errors import DataError
from budwood.wording import listed

MARKS = {"0": False, "0.0": False, "1": True, "1.0": True}
UNTAGGED = {"no_label", "unlabeled", "_unlabeled", "unlabelled"}
# What pasting from a page or a chat leaves in a name. Joiners and selectors shape other scripts'
# letters and emoji, so they count only after those.
INVISIBLE = re.compile(
    r"[\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\u3164\ufeff]"
    r"|(?<![^\0-\u052f])[\u034f\u200c\u200d\ufe00-\ufe0f]+|[\u200c\u200d]+$"
)
SPACES = re.compile(r"[\xa0\u2000-\u200a\u202f\u205f]")


def class_name(label: object, names: Sequence[object] | None = None) -> str:
    """The class of a cell or a caller's value. Integers index `names`, if there are any."""
    if label is None:
        raise DataError("the label is null")
    if isinstance(label, str):
        return stored_name(label if label.isascii() else SPACES.sub(" ", INVISIBLE.sub("", label)))
    if not isinstance(label, int) or isinstance(label, bool):
        raise DataError(f"the label is a {type(label).__name__}, not text or an integer")
    if not names:
        return str(label)
    if not 0 <= label < len(names):
        raise DataError(f"label {label} is not one of the {len(names)} named classes")
    return class_name(str(names[label]))


def cell_label(cell: object, names: Sequence[object] | None = None) -> str:
    """Labelling tools write a list of choices into a cell, as such or as text. One is a class."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        cell = _parsed(cell)
    if isinstance(cell, dict):
        cell = cell.get("choices", cell)
    if isinstance(cell, list):
        if len(cell) > 1:
            raise DataError(f"it has several labels, {listed(map(str, cell))}, and may have one")
        cell = cell[0] if cell else ""
    return class_name(cell, names)


def one_hot_label(marks: Mapping[str, object]) -> str:
    """The one column that holds a 1."""
    if odd := [name for name, mark in marks.items() if str(mark) not in MARKS]:
        raise DataError(f"the column '{odd[0]}' holds neither 0 nor 1")
    marked = [name for name, mark in marks.items() if MARKS[str(mark)]]
    return cell_label([name for name in marked if name not in untagged(marks)])


def untagged(names: Iterable[str]) -> set[str]:
    """What labelling tools call untagged images. Beside 'labelled' bottles, it is a class."""
    about_labels = {name for name in names if "label" in name.casefold()}
    return about_labels if {name.casefold() for name in about_labels} <= UNTAGGED else set()


def _parsed(text: str) -> object:
    limits.LABEL_LENGTH.check(len(text), "the label")
    for parse in json.loads, ast.literal_eval:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def stored_name(text: str) -> str:
    """A name that a model may hold. Unlike a new label, it keeps its invisible characters."""
    if not (text := text.strip()):
        raise DataError("the label is empty")
    limits.LABEL_LENGTH.check(len(text), "the label")
    # Cs marks the bytes of a file name that are not text; Cc a line break or terminal escape.
    if not text.isprintable() and any(unicodedata.category(c) in ("Cc", "Cs") for c in text):
        raise DataError(f"the label {text!r} holds a control character or bytes that are not text")
    return unicodedata.normalize("NFC", text)
