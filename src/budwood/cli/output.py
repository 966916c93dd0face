"""The ways out: text for people, JSON for programs. Names and paths are only ever text."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

from rich.cells import cell_len
from typer import Exit

from budwood.results import Unreadable
from budwood.wording import counted, printable


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), flush=True)


def warn(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr, flush=True)


def say_json(record: object) -> None:
    print(json.dumps(record, default=_json_fields), flush=True)


def show(record: object, lines: Iterable[str], *, as_json: bool) -> None:
    """Prints a command's result in the form that was asked for."""
    if as_json:
        say_json(record)
    else:
        say(*lines)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int) -> list[str]:
    """Aligned lines. The first columns hold text, and the rest hold figures."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column < text_columns else padding + cell

    return ["  " + "  ".join(map(padded, range(len(row)), row)).rstrip() for row in cells]


def _json_fields(record: Any) -> dict[str, object]:
    names = (field.name for field in fields(record) if field.name != "picture")
    return {name: getattr(record, name) for name in names}


def noted(notes: Iterable[str]) -> list[str]:
    return [line for note in notes for line in f"Note: {note}".split("\n")]


def fail_on(unreadable: Sequence[Unreadable]) -> None:
    """For a command that has finished the other images."""
    if unreadable:
        warn(*(f"Cannot read {each.path}: {each.error}" for each in unreadable))
        warn(f"Error: {counted(len(unreadable), 'image')} could not be read.")
        raise Exit(1)
