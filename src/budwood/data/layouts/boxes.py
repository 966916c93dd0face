"""Boxes or outlines around subjects, which are not read yet."""

import re
from itertools import islice

from budwood.data.layouts.claim import Claim, Search

MARKS = {
    "COCO": (".json", rb'"bbox"\s*:'),
    "Edge Impulse": (".labels", rb'"boundingBoxes"\s*:\s*\[\s*\{'),
    "FiftyOne": (".json", rb'"bounding_box"\s*:'),
    "labelme": (".json", rb'"shape_type"\s*:'),
    "Pascal VOC": (".xml", rb"<bndbox>"),
    "YOLO": (".txt", rb"\A\d+( [01]?\.\d+| [01]\b){4}"),
}
MOST_FILES = 100  # of each kind, since an image without subjects has an empty file


def recognise(search: Search) -> Claim | None:
    """Class folders often come with boxes, and are learned without them."""
    for kind, (suffix, mark) in MARKS.items():
        files = (file for file in search.listing.others.values() if file.name.endswith(suffix))
        for file in islice(files, MOST_FILES):
            if search.has_no_classes and re.search(mark, file.read()):
                reason = "budwood learns one label for a whole image: crop the subjects into a"
                return Claim(f"{kind} boxes ({file.name})", f"{reason} folder for each class.")
    return None
