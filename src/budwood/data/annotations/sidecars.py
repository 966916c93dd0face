"""A file of boxes for each picture: Pascal VOC's XML, or YOLO's text."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from xml.etree import ElementTree

import yaml

from budwood.data.annotations import blaming
from budwood.data.boxes import Box, Boxes, stated_size
from budwood.data.frames import with_boxes
from budwood.data.listing import File, Listing, Parts, decoded, stem
from budwood.data.splits import is_split, split_in, standard
from budwood.data.tables.manifest import Entry
from budwood.errors import DataError

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
CONTAINER = re.compile(r"(jpeg)?images?|imgs?|labels?|annotations?|xmls?", re.IGNORECASE)


def voc(listing: Listing, encoding: str | None) -> list[Entry]:
    """A picture without a file has not been annotated."""
    lists = {
        standard(stem(path[-1])): file
        for path, file in listing.others.items()
        if path[-3:-1] == ("ImageSets", "Main") and is_split(stem(path[-1]))
    }
    splits = {name: split for split, file in lists.items() for name in _lines(file, encoding)}
    return [
        _entry(listing.images[path], partial(_voc, file), splits.get(stem(path[-1]), ""))
        for path, file in _paired(listing, ".xml")
        if file
    ]


def yolo(listing: Listing, encoding: str | None) -> list[Entry]:
    """A picture without a file has no subject, if others in its folder have files."""
    names = cache(partial(_class_names, listing, encoding))
    pairs = dict(_paired(listing, ".txt"))
    annotated = {path[:-1] for path, file in pairs.items() if file}
    return [
        _entry(listing.images[path], partial(_yolo, file, names(), encoding), "")
        for path, file in pairs.items()
        if path[:-1] in annotated
    ]


def _entry(picture: File, boxes: Callable[[], Boxes], split: str) -> Entry:
    return Entry(with_boxes(picture.name, picture.fetch, boxes), picture.key, split)


def _paired(listing: Listing, suffix: str) -> Iterator[tuple[Parts, File | None]]:
    """labels/train/1.txt goes with images/train/1.jpg. Failing that, a unique name will do."""

    def place(path: Parts) -> Parts:
        return *(name for name in path[:-1] if not CONTAINER.fullmatch(name)), stem(path[-1])

    files = {path: f for path, f in listing.others.items() if path[-1].lower().endswith(suffix)}
    by_place = {place(path): file for path, file in files.items()}
    pictures, namesakes = defaultdict(list), defaultdict(list)
    for path in listing.images:
        pictures[stem(path[-1])].append(path)
    for path in files:
        namesakes[stem(path[-1])].append(path)
    for path in listing.images:
        file, name = by_place.get(place(path)), stem(path[-1])
        if not file and len(pictures[name]) == len(namesakes[name]) == 1:
            (other,) = namesakes[name]
            file = files[other] if split_in(other[:-1]) in (None, split_in(path[:-1])) else None
        yield path, file


def _voc(file: File) -> Boxes:
    with blaming(file):
        root, boxes = ElementTree.fromstring(file.read()), []
        for subject in root.findall("object"):
            edges = [subject.findtext(f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
            boxes.append(Box.of(edges, subject.findtext("name") or ""))
        return Boxes(boxes, stated_size(root.findtext("size/width"), root.findtext("size/height")))


def _yolo(file: File | None, names: Mapping[int, object], encoding: str | None) -> Boxes:
    """After its class, a line has a box's centre and sides, or else the corners of an outline."""
    boxes = []
    for line in _lines(file, encoding) if file else ():
        with blaming(file):  # type: ignore[arg-type]
            number, *values = map(float, line.split())
        if names and number not in names:
            raise DataError(f"it has a box of class {number:g}, which has no name")
        label = str(names.get(int(number), int(number))) if number.is_integer() else ""
        if len(values) in (4, 5):  # A detector adds its score.
            x, y, width, height, *score = values
            edges = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            boxes.append(Box.of(edges, label, *score))
        elif len(values) > 5 and len(values) % 2 == 0:
            xs, ys = values[::2], values[1::2]
            boxes.append(Box.of([min(xs), min(ys), max(xs), max(ys)], label))
        else:
            raise DataError(f"its line '{line[:80]}' is neither a box nor an outline")
    return Boxes(boxes, are_shares=True)


def _class_names(listing: Listing, encoding: str | None) -> Mapping[int, object]:
    """From the file that is nearest the top. Without one, classes go by their numbers."""
    for path, file in sorted(listing.others.items(), key=lambda item: len(item[0])):
        if path[-1].endswith((".yaml", ".yml")):
            try:  # Every value stays text, so that a class may be called 'no'.
                fields = yaml.load(decoded(file.read(), encoding, file.name), yaml.BaseLoader)
            except yaml.YAMLError as error:
                raise DataError(f"{file.name} is not valid YAML: {error}") from error
            match fields:
                case {"names": list(names)}:
                    return dict(enumerate(names))
                case {"names": dict(names)}:
                    with blaming(file):
                        return {int(number): name for number, name in names.items()}
        elif path[-1] in NAME_LISTS:
            return dict(enumerate(_lines(file, encoding)))
    return {}


def _lines(file: File, encoding: str | None) -> list[str]:
    lines = decoded(file.read(), encoding, file.name).splitlines()
    return list(filter(None, map(str.strip, lines)))
