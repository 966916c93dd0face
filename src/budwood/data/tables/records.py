"""JSON and XML files: a record for each image, in the shapes that tools give them."""

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from budwood.data import formats, limits
from budwood.data.tables.table import Row, Table
from budwood.errors import DataError
from budwood.wording import cause

# Label Studio keeps a model's guesses and unsent work beside what people have labelled.
NOT_LABELS = ("predictions", "drafts", "prediction")


def json_table(text: str, name: str) -> Table:
    try:
        if formats.has_suffix(name, (".jsonl", ".ndjson")):
            lines = enumerate(io.StringIO(text, newline=None), start=1)
            records = {number: _line(line) for number, line in lines if line.strip()}
            return replace(_table(name, records), unit="line")
        class_names: Any = None
        match json.loads(text):
            case list(found):
                pass
            case {"version": _, "files": list(files)}:  # Edge Impulse
                found = list(map(_edge_impulse, files))
            case {"labels": dict(labels), **rest} if '"bounding_box"' not in text:  # FiftyOne
                found = [{"path": k, "label": v} for k, v in labels.items() if v is not None]
                class_names = rest["classes"] if isinstance(rest.get("classes"), list) else None
            case dict(labels) if all(formats.has_suffix(key, formats.IMAGES) for key in labels):
                found = [{"path": path, "label": label} for path, label in labels.items()]
            case _:
                raise DataError(f"{name} is not a list of records, one for each image.")
        return replace(_table(name, dict(enumerate(found, start=1))), class_names=class_names)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name} is not valid JSON: {cause(error)}") from error


def cvat(raw: bytes, name: str) -> Table:
    """CVAT's annotations.xml, in which an image's label is its tag."""
    try:
        images = list(ElementTree.fromstring(raw).iter("image"))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise DataError(f"{name} is not valid XML: {cause(error)}") from error
    tags = [[tag.get("label") for tag in image.iter("tag")] for image in images]
    if not any(tags):
        raise DataError(f"{name} has no tags on whole images, as CVAT writes them.")
    records = [
        {"path": image.get("name"), "label": labels, "split": image.get("subset")}
        for image, labels in zip(images, tags, strict=True)
    ]
    return _table(name, dict(enumerate(records, start=1)))


def _edge_impulse(file: object) -> object:
    """Its 'category' is the split, and its boxes have labels of their own."""
    match file:
        case {"path": path, **rest}:
            return {"path": path, "label": rest.get("label"), "split": rest.get("category")}
    return None


def _line(line: str) -> object:
    try:
        return json.loads(line)
    except ValueError:
        return None


def _table(name: str, records: Mapping[int, object]) -> Table:
    flat = {number: _flattened(r) for number, r in records.items() if isinstance(r, dict)}
    if not flat:
        raise DataError(f"{name} holds no JSON record for an image.")
    header = list(dict.fromkeys(key for record in flat.values() for key in record))
    limits.FIELDS.check(len(header), name)

    def row(number: int) -> Row:
        if number not in flat:
            return Row(number, [], "it is not a JSON record")
        return Row(number, [flat[number].get(key) for key in header])

    return Table(name, header, lambda: map(row, records))


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """Nested values under their own keys. A key with several values has the list of them."""
    found: dict[str, dict[object, None]] = {}

    def gather(key: str, value: Any) -> None:
        if isinstance(value, dict):
            for inner in value:
                if inner not in NOT_LABELS and not value.get("was_cancelled"):
                    gather(inner.rpartition("/")[2], value[inner])
        elif isinstance(value, list):
            for item in value:
                gather(key, item)
        elif value is not None:
            found.setdefault(key, {})[value] = None

    gather("", record)
    return {key: list(seen) if len(seen) > 1 else next(iter(seen)) for key, seen in found.items()}
