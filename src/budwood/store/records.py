"""Stored JSON. A field is added with a default, which is what older files mean by lacking it."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from budwood.errors import ModelError

FORMAT = 3  # of the models and task files that this budwood writes; it reads all up to it


class NewerFormatError(ModelError):
    """Not damage: a later budwood wrote it."""


class Record(BaseModel, frozen=True, extra="forbid"):
    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **self.model_dump(mode="json")}


def require_readable(stated: int, origin: Path) -> None:
    if stated > FORMAT:
        raise NewerFormatError(
            f"{origin} has format {stated}, and this budwood reads up to format {FORMAT}. "
            "Install a newer one."
        )


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    place, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
