"""A file beside each image: WebDataset's 1.cls or 1.json, or labelme's flags in 1.json."""

import json
from contextlib import suppress
from itertools import product

from budwood.data.labels import cell_label
from budwood.data.layouts.claim import Claim, Search, names_of
from budwood.data.listing import Parts, decoded
from budwood.data.samples import Sample
from budwood.data.tables.manifest import Entry
from budwood.errors import DataError


def recognise(search: Search) -> Claim | None:
    images = search.listing.images if search.sidecars else {}
    labels = {path: _label(path, search) for path in images}
    if all(label is None for label in labels.values()):
        return None
    entries = []
    for path, file in images.items():
        try:
            sample = Sample(file.name, cell_label(labels[path]), file.fetch)
        except DataError as error:
            sample = Sample.bad(file.name, str(error))
        entries.append(Entry(sample, file.key))
    return search.claim("a file beside each image", entries)


def _label(image: Parts, search: Search) -> object:
    for name, suffix in product(names_of(image[-1]), (".cls", ".json")):
        if file := search.sidecars.get((*image[:-1], name + suffix)):
            text = decoded(file.read(), search.columns.encoding, file.name)
            if suffix == ".cls":
                return text
            with suppress(ValueError, RecursionError):
                match json.loads(text):
                    case {"flags": dict(flags), "shapes": _}:
                        return [flag for flag, is_set in flags.items() if is_set] or None
                    case {"label": label} | {"cls": label} | {"class": label}:
                        return label
    return None
