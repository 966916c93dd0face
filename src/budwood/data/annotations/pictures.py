"""Finds the pictures that a file of boxes names."""

from collections.abc import Callable, Mapping

from budwood.data.boxes import Boxes
from budwood.data.frames import with_boxes
from budwood.data.samples import Sample
from budwood.data.tables.manifest import Entry
from budwood.data.tables.references import Locator
from budwood.errors import DataError


def located(pictures: Mapping[str, Callable[[], Boxes]], locator: Locator) -> list[Entry]:
    locator, split = locator.suited_to(list(pictures)[:100]), locator.split or ""
    entries = []
    for reference, boxes in pictures.items():
        try:
            file = locator.find(reference, split)
        except DataError as error:
            entries.append(Entry(Sample.bad(reference, str(error)), None, split))
        else:
            entries.append(Entry(with_boxes(file.name, file.fetch, boxes), file.key, split))
    return entries
