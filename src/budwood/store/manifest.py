"""One revision of a model. docs/format.md describes it field by field."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, JsonValue, PositiveInt, ValidationError

from budwood.config import MethodName
from budwood.errors import ModelError
from budwood.store.tensors import TensorFile

FORMAT = 1


class Record(BaseModel, frozen=True, extra="forbid"):
    pass


class BackboneRecord(Record, frozen=True):
    name: str
    fingerprint: str


class ExpertRecord(Record, frozen=True):
    name: str
    adapter: str
    tunable: bool = False  # whether a later update may train the adapter
    classes: dict[str, PositiveInt] = Field(min_length=1)  # images of each, in the head's order
    inference: dict[str, TensorFile]
    learning: dict[str, TensorFile] = {}
    ledger: list[TensorFile] = []

    def learning_files(self) -> list[TensorFile]:
        return [*self.learning.values(), *self.ledger]


class Contents(Record, frozen=True):
    """All that a method has learned."""

    experts: list[ExpertRecord] = []
    shared: dict[str, TensorFile] = {}
    state: dict[str, JsonValue] = {}

    def files(self) -> Iterator[TensorFile]:
        yield from self.shared.values()
        for expert in self.experts:
            yield from (*expert.inference.values(), *expert.learning_files())

    def same_as(self, other: "Contents") -> bool:
        return self.model_dump_json() == other.model_dump_json()


class Rewind(Record, frozen=True):
    """What the model held after a stream's last whole stretch."""

    rows: int = Field(ge=0)
    contents: Contents


class Bookmark(Record, frozen=True):
    """Where a stream goes on: after `rows` rows, if they still hash to `sha256`."""

    rows: int = Field(ge=0)
    sha256: str
    rewind: Rewind | None = None  # after a bad row, so that the stream can end as if unbroken


class Manifest(Record, frozen=True):
    format: int = FORMAT
    revision: PositiveInt
    summary: str
    method: MethodName
    backbone: BackboneRecord | None
    image_size: int = Field(ge=1, le=1024)
    contents: Contents
    bookmark: Bookmark | None = None

    def files(self) -> Iterator[TensorFile]:
        yield from self.contents.files()
        if self.bookmark and self.bookmark.rewind:
            yield from self.bookmark.rewind.contents.files()

    @property
    def checksum(self) -> str:
        """Tells this revision from another of its number, as may follow an `undo`."""
        return _checksum(self.model_dump(mode="json"))

    def to_bytes(self) -> bytes:
        fields = self.model_dump(mode="json") | {"checksum": self.checksum}
        return json.dumps(fields, indent=1).encode()

    @classmethod
    def from_bytes(cls, content: bytes, origin: Path, tensors: Path) -> Self:
        try:
            fields = json.loads(content)
            if fields["format"] > FORMAT:
                raise ModelError(
                    f"{origin} has format {fields['format']}, and this budwood reads up to "
                    f"format {FORMAT}. Install a newer one."
                )
            if fields.pop("checksum") != _checksum(fields):
                raise ValueError("it does not match its checksum")
            return cls.model_validate(fields, context=tensors)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
        except (KeyError, TypeError, RecursionError):
            cause = "it is no budwood manifest"
        except ValueError as error:
            cause = str(error)
        raise ModelError(f"The model is damaged: {origin}: {cause}.")


def _checksum(fields: dict[str, JsonValue]) -> str:
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
