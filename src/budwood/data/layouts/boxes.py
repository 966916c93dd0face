"""Boxes around subjects, in whichever files a folder has them."""

import re
from dataclasses import replace
from functools import partial
from itertools import islice

from budwood.data.annotations import read_boxes, sidecars
from budwood.data.frames import subjects_of
from budwood.data.layouts.claim import Claim, Search
from budwood.data.samples import Source
from budwood.data.splits import SplitRequest
from budwood.data.tables.manifest import Entry
from budwood.wording import listed

BESIDE_EACH = {
    "Pascal VOC": (".xml", rb"<bndbox>", sidecars.voc),
    "YOLO": (".txt", rb"\A(\xef\xbb\xbf)?\s*\d+(\.0+)?([ \t]+-?[\d.]+(e-?\d+)?){4}", sidecars.yolo),
}
UNREAD = {
    "CVAT": (".xml", rb"<box "),
    "Edge Impulse": (".labels", rb'"boundingBoxes"\s*:\s*\[\s*\{'),
    "FiftyOne": (".json", rb'"bounding_box"\s*:'),
    "labelme": (".json", rb'"shape_type"\s*:'),
}
MOST_FILES = 1000  # of each kind, since an image without subjects has an empty file


def recognise(search: Search) -> Claim | None:
    """Class folders often come with boxes, and are learned without them."""
    if not search.has_no_classes:
        return None
    tables = {
        file.name: entries
        for path, file in search.listing.others.items()
        if path not in search.sidecars
        if (entries := read_boxes(file, search.columns, search.locator(path)))
        if any(entry.file for entry in entries)
    }
    if tables:
        entries = [entry for own in tables.values() for entry in own]
        return Claim(f"the boxes in {listed(tables)}", partial(read, search, entries))
    for kind, (suffix, mark, reader) in BESIDE_EACH.items():
        if _marked(search, suffix, mark):
            if entries := reader(search.listing, search.columns.encoding):
                return Claim(f"{kind} boxes", partial(read, search, entries))
            return Claim(f"{kind} boxes", "None of their files is named after a picture.")
    for kind, (suffix, mark) in UNREAD.items():
        if name := _marked(search, suffix, mark):
            return Claim(f"{kind} boxes ({name})", "Export them as COCO, Pascal VOC or YOLO.")
    return None


def read(search: Search, entries: list[Entry], request: SplitRequest) -> Source:
    """An export may list a picture both among all and in its split."""
    in_splits = {entry.file for entry in entries if entry.split}
    entries = [entry for entry in entries if entry.split or entry.file not in in_splits]
    if len({entry.split for entry in entries}) == 1 and not request.name:
        entries = [replace(entry, split="") for entry in entries]
    return subjects_of(search.read(entries, request, fewest_splits=2))


def _marked(search: Search, suffix: str, mark: bytes) -> str | None:
    files = (file for file in search.listing.others.values() if file.name.endswith(suffix))
    return next((f.name for f in islice(files, MOST_FILES) if re.search(mark, f.read())), None)
