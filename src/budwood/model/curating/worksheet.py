"""Suggestions as a manifest, whose labels a person fills in for `learn`."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path

from PIL import Image

from budwood import atomic
from budwood.data import Sample
from budwood.data.decoding import decode_one
from budwood.errors import BudwoodError
from budwood.model.reading import Reading
from budwood.results import Suggestion
from budwood.wording import as_cell, cause, printable

HEADER = ["path", "label", "suggested", "reason"]


def write(file: Path, suggestions: Mapping[bytes, Suggestion], reading: Reading) -> None:
    """An image that is no file of its own, as in a zip, is saved in a folder beside it."""
    wanted = {each.path for each in suggestions.values()}
    places: dict[bytes, str] = {}
    try:
        for sample in (sample for sample in reading.source if sample.name in wanted):
            image = decode_one(sample, reading.preprocessing)
            if image.pixels is not None and image.digest in suggestions.keys() - places.keys():
                if (place := _own_file(sample)) is None:
                    place = file.with_name(f"{file.stem}-images") / f"{image.digest.hex()}.png"
                    place.parent.mkdir(exist_ok=True)
                    Image.fromarray(image.pixels).save(place)
                places[image.digest] = _reference(place, file.parent)
        with atomic.output(file) as output:
            writer = csv.writer(output, lineterminator="\n")
            writer.writerow(HEADER)
            for digest, each in suggestions.items():
                if digest in places:  # unless it has changed since it was picked
                    writer.writerow([places[digest], "", as_cell(each.label), as_cell(each.reason)])
    except OSError as error:
        raise BudwoodError(f"Cannot write {file}: {cause(error)}.") from error


def _own_file(sample: Sample) -> Path | None:
    """If it has one whose name a manifest can hold."""
    content = sample.fetch()
    if isinstance(content, Path) and printable(str(content)) == str(content).strip():
        return content
    return None


def _reference(place: Path, folder: Path) -> str:
    try:
        text = Path(
            os.path.relpath(place.parent.resolve() / place.name, folder.resolve())
        ).as_posix()
    except ValueError:  # on another drive
        return str(place.absolute())
    return text if as_cell(text) == text.strip() else f"./{text}"
