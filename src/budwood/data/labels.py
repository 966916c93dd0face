"""Labels as class names."""

import ast
import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from budwood.data import limits
from budwood.errors import DataError
from budwood.wording import listed

MARKS = {"0": False, "0.0": False, "1": True, "1.0": True}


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
    """What CVAT and Roboflow call untagged images. Beside 'labelled' bottles, it is a class."""
    about_labels = {name for name in names if "label" in name.casefold()}
    is_theirs = {name.casefold() for name in about_labels} <= {"no_label", "unlabeled"}
    return about_labels if is_theirs else set()


def _parsed(text: str) -> object:
    limits.LABEL_LENGTH.check(len(text), "the label")
    for parse in json.loads, ast.literal_eval:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def _checked(text: str) -> str:
    if not text:
        raise DataError("the label is empty")
    limits.LABEL_LENGTH.check(len(text), "the label")
    # Cs marks the bytes of a file name that are not text; Cc a line break or terminal escape.
    if not text.isprintable() and any(unicodedata.category(c) in ("Cc", "Cs") for c in text):
        raise DataError(f"the label {text!r} holds a control character or bytes that are not text")
    return unicodedata.normalize("NFC", text)
