"""One revision of a model. docs/format.md describes it field by field."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Self, get_args

from pydantic import BaseModel, Field, JsonValue, PositiveInt, ValidationError, model_validator

from budwood.config import LARGEST_IMAGE_SIZE, PATCHES, AdapterName, MethodName
from budwood.errors import ModelError
from budwood.store.tensors import TensorFile

FORMAT = 1
# The roles of the files that every expert has, and of those that one with its sums has too.
INFERENCE = frozenset({"head", "descriptor", "unknown"})
LEARNING = frozenset({"features", "summaries", "held"})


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

    def classes(self, task: str | None = None) -> list[str]:
        experts = (expert for expert in self.experts if task in (None, expert.name))
        return list(dict.fromkeys(name for expert in experts for name in expert.classes))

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
    format: int = Field(default=FORMAT, ge=1)
    revision: PositiveInt
    summary: str
    method: MethodName
    backbone: BackboneRecord | None
    image_size: int = Field(ge=1, le=LARGEST_IMAGE_SIZE)
    contents: Contents
    bookmark: Bookmark | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.backbone is None) == (self.method == "experts"):
            raise ValueError(f"its backbone does not go with the method {self.method}")
        rewind = self.bookmark and self.bookmark.rewind
        for contents in [self.contents, *([rewind.contents] if rewind else [])]:
            if len({expert.name for expert in contents.experts}) < len(contents.experts):
                raise ValueError("two experts have one name")
            for expert in contents.experts:
                if not _has_its_files(expert, self.method):
                    raise ValueError(f"the expert {expert.name!r} has not the files of its kind")
            if missing := sorted(self._shared_roles(contents) - contents.shared.keys()):
                raise ValueError(f"it lacks the shared file {missing[0]!r}")
        return self

    def _shared_roles(self, contents: Contents) -> set[str]:
        if self.backbone is None:
            return {"checkpoint"}
        needs_base = any(expert.adapter == "mask-rkr" for expert in contents.experts)
        needs = {PATCHES: self.backbone.name == PATCHES, "base": needs_base}
        return {role for role, is_needed in needs.items() if is_needed}

    def holding(self, contents: Contents) -> Self:
        return self.model_copy(update={"contents": contents})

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
            cause = first_fault(error)
        except (KeyError, TypeError, RecursionError):
            cause = "it is no budwood manifest"
        except ValueError as error:
            cause = str(error)
        raise ModelError(f"The model is damaged: {origin}: {cause}.")


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    place, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


def _has_its_files(expert: ExpertRecord, method: MethodName) -> bool:
    if method != "experts":
        return expert.inference.keys() == {"network"} and not expert.learning_files()
    return (
        expert.adapter in get_args(AdapterName)
        and expert.inference.keys() - {"adapter"} == INFERENCE
        and ("adapter" in expert.inference or expert.adapter == "head")
        and (not expert.learning or expert.learning.keys() - {"sketches"} == LEARNING)
    )


def _checksum(fields: dict[str, JsonValue]) -> str:
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
