"""One revision of a model. docs/format.md describes each field."""

import hashlib
import json
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    AwareDatetime,
    Field,
    FiniteFloat,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from budwood.config import LARGEST_IMAGE_SIZE, AdapterName, MethodName
from budwood.errors import ModelError
from budwood.results import Measure
from budwood.store import roles
from budwood.store.fields import ExpertFields, Share
from budwood.store.finder import FinderRecord
from budwood.store.records import FORMAT, Record, first_fault, require_readable
from budwood.store.tensors import TensorFile
from budwood.store.upgrading import upgrade_manifest

Files = Mapping[str, TensorFile]  # by path, such as "inference/head" or "ledger/0"


def _ascending(values: tuple[float, float]) -> tuple[float, float]:
    if not values[0] < values[1]:
        raise ValueError("its low end must be below its high end")
    return values


ValueRange = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_ascending)]


class BackboneRecord(Record, frozen=True):
    name: str
    fingerprint: str
    configuration: str | None = None
    commit: str | None = Field(default=None, pattern="^[0-9a-f]{40}$")

    def difference(self, other: "BackboneRecord") -> str | None:
        """What keeps the two from computing the same. Format 1 recorded no configuration."""
        if self.fingerprint != other.fingerprint:
            return "other weights"
        configurations = {self.configuration, other.configuration} - {None}
        return "another configuration" if len(configurations) > 1 else None


class ExpertRecord(ExpertFields, frozen=True):
    inference: dict[str, TensorFile]
    learning: dict[str, TensorFile] = {}
    ledger: list[TensorFile] = []  # the index of seen images

    @classmethod
    def of(cls, fields: Mapping[str, Any], files: Files) -> Self:
        pages = in_group("ledger", files)
        return cls(
            **fields,
            inference=in_group("inference", files),
            learning=in_group("learning", files),
            ledger=[pages[str(number)] for number in range(len(pages))],
        )

    def files(self, *, learning: bool = True) -> dict[str, TensorFile]:
        files = {f"inference/{name}": file for name, file in self.inference.items()}
        if learning:
            files |= {f"learning/{name}": file for name, file in self.learning.items()}
            files |= {f"ledger/{number}": page for number, page in enumerate(self.ledger)}
        return files

    def pictures(self) -> dict[str, TensorFile]:
        return {path: file for path, file in self.files().items() if roles.PICTURES.key(path)}

    def keeping(self, pictures: Container[str]) -> Self:
        """Without the kept pictures but those whose paths are given."""
        dropped = {path for path in self.pictures() if path not in pictures}
        return self.of(self.fields(), {p: f for p, f in self.files().items() if p not in dropped})


class Contents(Record, frozen=True):
    """All that a method has learned."""

    experts: list[ExpertRecord] = []
    shared: dict[str, TensorFile] = {}
    state: dict[str, JsonValue] = {}
    keep: NonNegativeInt = 0  # pictures of each class

    def shared_files(self) -> dict[str, TensorFile]:
        return {f"shared/{name}": file for name, file in self.shared.items()}

    def files(self) -> Iterator[TensorFile]:
        yield from self.shared.values()
        for expert in self.experts:
            yield from expert.files().values()

    def classes(self, task: str | None = None) -> list[str]:
        experts = (expert for expert in self.experts if task in (None, expert.name))
        return list(dict.fromkeys(name for expert in experts for name in expert.classes))

    def accuracies(self) -> dict[tuple[str, str], float]:
        """Held out, by expert and class."""
        return {
            (expert.name, label): accuracy
            for expert in self.experts
            for label, accuracy in zip(expert.classes, expert.accuracies, strict=False)
            if accuracy is not None
        }

    def pictures(self) -> set[str]:
        return {path for expert in self.experts for path in expert.pictures()}

    def keeping(self, pictures: Container[str]) -> Self:
        return self.model_copy(update={"experts": [e.keeping(pictures) for e in self.experts]})


class Rewind(Record, frozen=True):
    """What the model held after a stream's last whole chunk."""

    rows: int = Field(ge=0)
    contents: Contents


class Bookmark(Record, frozen=True):
    """Where a stream goes on: after `rows` rows, if they still hash to `sha256`."""

    rows: int = Field(ge=0)
    sha256: str
    rewind: Rewind | None = None  # after a bad row, so that the stream can end as if unbroken


class PromiseRecord(Record, frozen=True):
    """What `calibrate` found, for one task or all, and for one class or all."""

    task: str | None
    label: str | None
    precision: float = Field(gt=0, lt=1)
    confidence: float = Field(gt=0, lt=1)
    measure: Measure
    threshold: FiniteFloat | None  # None if no answer can be accepted
    fingerprint: str  # of the experts as they were then
    experts: list[str] | None = None  # those whose answers were measured; None for all


class PinnedRecord(Record, frozen=True):
    """A test set, and this revision's accuracy on it."""

    file: TensorFile
    labels: list[str]
    task: str | None = None  # the one that is asked
    accuracy: Share | None = None
    per_class: dict[str, Share] | None = None  # None until it is scored, as in mid-stream


class Manifest(Record, frozen=True):
    """Each revision takes over the last one's fields, until a transaction amends them."""

    revision: PositiveInt
    summary: str
    time: AwareDatetime | None = None  # when it was saved
    method: MethodName
    backbone: BackboneRecord | None
    image_size: int = Field(ge=1, le=LARGEST_IMAGE_SIZE)
    preprocessing: Literal[1, 2, 3] = 1  # the version of data/images/pixels.py
    value_range: ValueRange | None = None
    contents: Contents
    bookmark: Bookmark | None = None
    promises: list[PromiseRecord] = []
    pinned: PinnedRecord | None = None
    finder: FinderRecord | None = None
    erased: NonNegativeInt = 0  # kept pictures that this revision deleted from the one before
    _as_read: tuple[int, str] | None = PrivateAttr(default=None)  # its file's format and checksum

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.backbone is None) == (self.method == "experts"):
            raise ValueError(f"its backbone does not go with the method {self.method}")
        for contents in self._all_contents():
            if len({expert.name for expert in contents.experts}) < len(contents.experts):
                raise ValueError("two experts have one name")
            for expert in contents.experts:
                own = roles.of_expert(self.method, expert)
                is_known = self.backbone is None or expert.adapter in get_args(AdapterName)
                if not is_known or any(roles.faults(expert.files(), own, own)):
                    raise ValueError(f"the expert {expert.name!r} has not the files of its kind")
            needed = self.holding(contents).shared_roles()
            if fault := next(roles.faults(contents.shared_files(), needed, roles.ROLES), None):
                raise ValueError(fault)
        return self

    @property
    def format(self) -> int:
        return self._as_read[0] if self._as_read else FORMAT

    @property
    def checksum(self) -> str:
        """Tells this revision from another of its number, as may follow an `undo`."""
        return self._as_read[1] if self._as_read else _checksum(self.to_json())

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy is of no file."""
        twin = super().model_copy(update=update, deep=deep)
        twin._as_read = None  # type: ignore[misc]
        return twin

    def findable(self, task: str | None) -> list[str]:
        """The classes of this task, or of any, that the finder knows."""
        own = self.contents.classes(task)
        return [name for name in self.finder.classes if name in own] if self.finder else []

    def shared_roles(self) -> list[roles.Role]:
        backbone = self.backbone.name if self.backbone else None
        return roles.shared_by(self.method, backbone, self.contents.experts)

    def holding(self, contents: Contents) -> Self:
        return self.model_copy(update={"contents": contents})

    def keeping(self, pictures: Container[str]) -> Self:
        """Without the other kept pictures, in a stream's place to go back to as well."""
        bookmark = self.bookmark
        if bookmark and (rewind := bookmark.rewind):
            rewind = rewind.model_copy(update={"contents": rewind.contents.keeping(pictures)})
            bookmark = bookmark.model_copy(update={"rewind": rewind})
        update = {"contents": self.contents.keeping(pictures), "bookmark": bookmark}
        return self.model_copy(update=update)

    def pinning_only(self, kept: PinnedRecord | None) -> Self:
        """With these pinned images in place of any others, and its own scores."""
        if not self.pinned or (kept and kept.file.sha256 == self.pinned.file.sha256):
            return self
        images = kept and self.pinned.model_copy(update={"file": kept.file, "labels": kept.labels})
        return self.model_copy(update={"pinned": images})

    def portable(self) -> Self:
        """What prediction needs, with the files in memory, to be sent to another machine."""

        def in_memory(files: Files) -> Files:
            return {path: file.in_memory() for path, file in files.items()}

        experts = [
            ExpertRecord.of(expert.fields(), in_memory(expert.files(learning=False)))
            for expert in self.contents.experts
        ]
        needed = [role for role in self.shared_roles() if role.inference]
        files = self.contents.shared_files()
        shared = in_memory({path: files[path] for path in files if roles.role_of(path, needed)})
        update = {"experts": experts, "shared": in_group("shared", shared)}
        contents = self.contents.model_copy(update=update)
        finder = self.finder and self.finder.without_sums()
        rest = {"bookmark": None, "pinned": None, "finder": finder}
        return self.model_copy(update={"contents": contents, **rest})

    def files(self) -> Iterator[TensorFile]:
        for contents in self._all_contents():
            yield from contents.files()
        if self.pinned:
            yield self.pinned.file
        if self.finder:
            yield from self.finder.files.values()

    def to_bytes(self) -> bytes:
        fields = self.to_json()
        return json.dumps(fields | {"checksum": _checksum(fields)}, indent=1).encode()

    @classmethod
    def from_bytes(cls, content: bytes, origin: Path, tensors: Path) -> Self:
        try:
            fields = json.loads(content)
            require_readable(fields["format"], origin)
            if (checksum := fields.pop("checksum")) != _checksum(fields):
                raise ValueError("it does not match its checksum")
            stated = fields.pop("format")
            upgrade_manifest(fields)
            manifest = cls.model_validate(fields, context=tensors)
            manifest._as_read = stated, checksum  # type: ignore[misc]
            return manifest
        except ValidationError as error:
            cause = first_fault(error)
        except (AttributeError, KeyError, TypeError, RecursionError):
            cause = "it is no budwood manifest"
        except ValueError as error:
            cause = str(error)
        raise ModelError(f"The model is damaged: {origin}: {cause}.")

    def _all_contents(self) -> list[Contents]:
        rewind = self.bookmark and self.bookmark.rewind
        return [self.contents, *([rewind.contents] if rewind else [])]


def in_group(group: roles.Group, files: Files) -> dict[str, TensorFile]:
    """By the names that the manifest lists them under."""
    prefix = f"{group}/"
    return {p.removeprefix(prefix): file for p, file in files.items() if p.startswith(prefix)}


def _checksum(fields: Mapping[str, JsonValue]) -> str:
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
