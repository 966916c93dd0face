"""Which columns of a table hold the images and the labels."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from budwood.data.labels import MARKS
from budwood.data.splits import words
from budwood.errors import DataError
from budwood.wording import listed

# The usual names, then those that count only when no usual one is present.
PATH_NAMES = (
    ("path", "file", "filename", "image"),
    ("img", "filepath", "imagepath", "imagefile"),
    ("imagename", "imgname", "imgpath", "filepaths", "imageurl", "imagegcsuri"),
    ("imageid", "imgid", "idcode"),
    ("id",),
)
LABEL_NAMES = (
    ("label", "class", "category", "choices"),
    ("labels", "classname", "labelname"),
    ("choice", "displayname", "target", "cls", "classid", "labelid"),
)
SPLIT_NAMES = (("split",), ("subset", "set", "partition", "mluse", "usage", "dataset"))
FOLDER_NAMES = ("relativepath", "folder", "subfolder", "directory", "dir")
# Words in the names of columns that say where a picture came from, and not what it shows.
PROVENANCE = re.compile(
    r"(author|artist|creator|photographer|owner|user|annotator|annotation|credit|copyright|source"
    r"|licen[cs]e|attribution|url|link|(date|time)+(stamp)?|year|month|created|updated|modified"
    r"|taken|camera|lens|iso|exposure|focal|aperture|width|height|size|byte|format|channel|dpi|md"
    r"|sha|hash|orientation|note|comment|caption|description|title|location|latitude|longitude"
    r"|fold|agreement)s?"
)


@dataclass(frozen=True)
class Columns:
    """The user's word on a table. Whatever is left out is read from the table itself."""

    path: str | None = None
    label: str | None = None
    separator: str | None = None
    images: str | os.PathLike[str] | None = None  # the folder that holds them
    encoding: str | None = None

    def given(self, images: str | os.PathLike[str] | None, encoding: str | None) -> "Columns":
        images = self.images if images is None else images
        return replace(self, images=images, encoding=encoding or self.encoding)


def is_header(columns: Columns, row: Sequence[str], *, labelled: bool) -> bool:
    return bool(_paths(columns, row) and (_labels(columns, row) or not labelled))


def class_columns(columns: Columns, rows: Sequence[Sequence[Any]]) -> list[int]:
    """If the first row is a header with a column of 0 and 1 for each class, those columns."""
    header, *body = rows
    paths = _paths(columns, header)
    if len(paths) != 1 or columns.label or _labels(columns, header):
        return []
    others = paths[0], find_split(columns, header)
    classes = [at for at, name in enumerate(header) if name and at not in others]
    body = [row for row in body if len(row) == len(header)]
    marked = sum(all(str(row[at]) in MARKS for at in classes) for row in body)
    return classes if len(classes) > 1 and marked > len(body) / 2 else []


def find_split(columns: Columns, header: Sequence[str]) -> int | None:
    taken = _paths(columns, header) + _labels(columns, header)
    return next((at for at in _matches(header, None, SPLIT_NAMES, None) if at not in taken), None)


def find_folder(header: Sequence[str]) -> int | None:
    return find_named(header, FOLDER_NAMES)


def find_named(header: Sequence[str], names: Sequence[str]) -> int | None:
    return next(iter(_matches(header, None, [names], None)), None)


def is_label_studio(header: Sequence[str]) -> bool:
    return not {"annotation_id", "lead_time", "from_name"}.isdisjoint(header)


def open_columns(columns: Columns, header: Sequence[str]) -> list[int]:
    """Those that could hold labels, for all that their names say."""
    taken = _paths(columns, header) + _matches(header, None, SPLIT_NAMES, None)
    return [
        at
        for at, name in enumerate(header)
        if at not in taken
        and _key(name) not in ("", "id", "index")
        and not any(map(PROVENANCE.fullmatch, words(name)))
    ]


def find_path(columns: Columns, header: Sequence[str], where: object) -> int:
    return _only(_paths(columns, header), "path", columns.path or PATH_NAMES[0], header, where)


def find_label(columns: Columns, header: Sequence[str], where: object) -> int:
    return _only(_labels(columns, header), "label", columns.label or LABEL_NAMES[0], header, where)


def _paths(columns: Columns, header: Sequence[str]) -> list[int]:
    return _matches(header, columns.path, PATH_NAMES, taken=columns.label)


def _labels(columns: Columns, header: Sequence[str]) -> list[int]:
    if is_label_studio(header) and not columns.label:
        # Its exports also hold whatever was imported, such as the labels from before correction.
        return _matches(header, None, [("choice", "choices")], None) or open_columns(
            columns, header
        )
    return _matches(header, columns.label, LABEL_NAMES, taken=columns.path)


def _matches(
    header: Sequence[str], given: str | None, usual: Sequence[Sequence[str]], taken: str | None
) -> list[int]:
    if given in header:
        return [index for index, name in enumerate(header) if name == given]
    keys = {index: _key(name) for index, name in enumerate(header) if name != taken}
    for names in [[_key(given)]] if given else usual:
        if found := [index for index, key in keys.items() if key in names]:
            return found
    return []


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _only(
    found: list[int], role: str, expected: str | Sequence[str], header: Sequence[str], where: object
) -> int:
    if len(found) == 1:
        return found[0]
    if found:
        problem = f"has rival {role} columns, {listed(header[index] for index in found)}"
    else:
        names = f"'{expected}'" if isinstance(expected, str) else f"one of {listed(expected)}"
        found_names = listed(name[:80] for name in header)
        problem = f"has no {role} column: found {found_names}, and expected {names}"
    advice = "" if found else ", add a header, or set --separator"
    raise DataError(f"{where} {problem}. Name the one to use with --{role}-column{advice}.")
