"""Boxes in JSON: COCO's, MegaDetector's, and the `objects` of the Hugging Face Hub."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from budwood.data.annotations.pictures import located
from budwood.data.boxes import Box, Boxes, of_objects, stated_size
from budwood.data.tables.manifest import Entry
from budwood.data.tables.references import Locator
from budwood.errors import DataError

MARK = re.compile(rb'"(bbox|detections)"\s*:')


def read(text: str, name: str, locator: Locator) -> list[Entry] | None:
    if name.lower().endswith(".jsonl"):
        lines = [json.loads(line) for line in text.split("\n") if line.strip()]
        if not all(isinstance(line, dict) and "objects" in line for line in lines):
            return None
        return located({x["file_name"]: partial(of_objects, x["objects"]) for x in lines}, locator)
    match fields := json.loads(text):
        case {"images": list(images), "annotations": list(annotations)}:
            names = {each["id"]: each["name"] for each in fields["categories"]}
            files, by_file = {x["id"]: x["file_name"] for x in images}, defaultdict(list)
            if strays := {each["image_id"] for each in annotations} - files.keys():
                raise ValueError(f"it has boxes for the image {strays.pop()}, but does not list it")
            if len(files) < len({(x["id"], x["file_name"]) for x in images}):
                raise ValueError("it gives two images the same id")
            for annotation in annotations:  # A merged export may list a picture twice.
                by_file[files[annotation["image_id"]]].append(annotation)
            coco = {
                x["file_name"]: partial(_coco, x, by_file[x["file_name"]], names) for x in images
            }
            return located(coco, locator)
        case {"images": list(images)} if any("detections" in image for image in images):
            names = fields.get("detection_categories", {})
            return located({x["file"]: partial(_megadetector, x, names) for x in images}, locator)
    return None


def _coco(image: Any, annotations: Sequence[Any], names: Mapping[object, str]) -> Boxes:
    """A crowd is no one subject."""
    if strays := {each["category_id"] for each in annotations} - names.keys():
        raise DataError(f"it has a box of the category {strays.pop()}, which is not listed")
    boxes = [
        Box.sized(each["bbox"], names[each["category_id"]], each.get("score", 1))
        for each in annotations
        if not each.get("iscrowd")
    ]
    return Boxes(boxes, stated_size(image.get("width"), image.get("height")))


def _megadetector(image: Any, names: Mapping[str, str]) -> Boxes:
    if (found := image.get("detections")) is None:
        raise DataError(f"the detector failed on it: {image.get('failure')}")
    boxes = [Box.sized(x["bbox"], names.get(x.get("category")), x.get("conf", 1)) for x in found]
    return Boxes(boxes, are_shares=True)
