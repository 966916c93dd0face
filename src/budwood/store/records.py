"""Stored JSON, and how it gains fields without a change to what was stored before.

A field is added as `name: Annotated[type, Since(2)] = default`, where the default is what older
files mean by leaving it out. Reading fills it in, and writing leaves it out again while it has
that value. So an old record keeps its bytes and its checksum, and an old budwood can read it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, ValidationError, model_serializer

from budwood.errors import ModelError

FORMAT = 2  # the highest that this budwood reads, of models and task files alike


class NewerFormatError(ModelError):
    """Not damage: a later budwood wrote it."""


@dataclass(frozen=True)
class Since:
    """Marks a field with the format that added it."""

    format: int


class Record(BaseModel, frozen=True, extra="forbid"):
    @property
    def format(self) -> int:
        """The lowest that can say all that this record does."""
        used = (since for _, since, is_default in self._added_fields() if not is_default)
        return max([1, *used, *(record.format for record in _records_in(vars(self)))])

    def to_json(self) -> dict[str, Any]:
        return {"format": self.format, **self.model_dump(mode="json")}

    @model_serializer(mode="wrap")
    def _without_unused_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = {name for name, _, is_default in self._added_fields() if is_default}
        return {name: value for name, value in serialize(self).items() if name not in unused}

    def _added_fields(self) -> Iterator[tuple[str, int, bool]]:
        for name, field in type(self).model_fields.items():
            for mark in field.metadata:
                if isinstance(mark, Since):
                    default = field.get_default(call_default_factory=True)
                    yield name, mark.format, getattr(self, name) == default


def require_readable(stated: int, origin: Path) -> None:
    if stated > FORMAT:
        raise NewerFormatError(
            f"{origin} has format {stated}, and this budwood reads up to format {FORMAT}. "
            "Install a newer one."
        )


def require_within(stated: int, needed: int) -> None:
    if stated < needed:
        raise ValueError(f"it has format {stated}, but needs format {needed}")


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    place, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


def _records_in(value: object) -> Iterator[Record]:
    if isinstance(value, Record):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _records_in(item)
