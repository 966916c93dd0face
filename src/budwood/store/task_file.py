"""One task as one safetensors file. docs/sharing.md describes the format."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import AfterValidator, Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from budwood.config import LARGEST_IMAGE_SIZE, PATCHES, AdapterName
from budwood.data import limits, stored_name
from budwood.errors import DataError, ModelError
from budwood.experts.memory.marks import MARK_WIDTH
from budwood.store import roles
from budwood.store.fields import ExpertFields
from budwood.store.finder import FinderFields, FinderRecord
from budwood.store.manifest import (
    BackboneRecord,
    Contents,
    ExpertRecord,
    Manifest,
    ValueRange,
    in_group,
)
from budwood.store.records import Record, first_fault, require_readable
from budwood.store.tensors import TensorFile
from budwood.store.upgrading import upgrade_expert
from budwood.wording import cause

KEY = "budwood.task"  # the only entry of the metadata, whose order would vary between saves
FINDER = "finder/"  # before the names of its parts
A_FOLDER = "(a local folder)"  # in place of a backbone's path, which may name its owner

# A part is one of a model's tensor files, named as in "inference/head" or "ledger/0".
Parts = Mapping[str, Mapping[str, Tensor]]


def _as_stored(name: str) -> str:
    if stored_name(name) != name:
        raise ValueError(f"{name!r} is not a name as a model stores it")
    return name


Name = Annotated[str, AfterValidator(_as_stored)]


class Origin(Record, frozen=True):
    """What a task needs of a model."""

    backbone: BackboneRecord
    image_size: int = Field(ge=1, le=LARGEST_IMAGE_SIZE)
    preprocessing: Literal[1, 2, 3] = 1
    value_range: ValueRange | None = None


class Header(ExpertFields, Origin, frozen=True):
    name: Name
    adapter: AdapterName
    classes: dict[Name, Annotated[int, Field(ge=1, lt=2**63)]] = Field(
        min_length=1, max_length=limits.CLASSES.most
    )
    keep: int = Field(default=0, ge=0)  # its model's, if it comes with its pictures
    finder: FinderFields | None = None


@dataclass(frozen=True)
class TaskFile:
    header: Header
    parts: Parts

    @classmethod
    def of(cls, manifest: Manifest, expert: ExpertRecord, with_sums: bool) -> Self:
        origin = {name: getattr(manifest, name) for name in Origin.model_fields}
        name = origin["backbone"].name
        if PurePosixPath(name).is_absolute() or PureWindowsPath(name).is_absolute():
            origin["backbone"] = origin["backbone"].model_copy(update={"name": A_FOLDER})
        keep = manifest.contents.keep if expert.pictures() else 0
        finder = (
            manifest.finder if with_sums else manifest.finder and manifest.finder.without_sums()
        )
        described = finder and FinderFields(**finder.model_dump(exclude={"files"}))
        header = Header(**origin, **expert.fields(), keep=keep, finder=described)
        files = expert.files(learning=with_sums) | manifest.contents.shared_files()
        own = _roles(header)
        parts = {path: file.load() for path, file in files.items() if roles.role_of(path, own)}
        parts |= {FINDER + name: f.load() for name, f in finder.files.items()} if finder else {}
        return cls(header, parts if with_sums else {**parts, **_marks(expert)})

    def as_model(self, name: str) -> Manifest:
        """The first revision of a model that holds only this task, under this name."""
        files = {path: TensorFile.of(tensors) for path, tensors in self.parts.items()}
        expert = ExpertRecord.of(self.header.fields() | {"name": name}, files)
        origin = {field: getattr(self.header, field) for field in Origin.model_fields}
        if filters := files.get(f"shared/{PATCHES}"):
            origin["backbone"] = BackboneRecord(name=PATCHES, fingerprint=filters.sha256)
        origin["finder"] = self.finder()
        contents = Contents(experts=[expert], shared=in_group("shared", files))
        summary = f"added the task '{name}'"
        return Manifest(revision=1, summary=summary, method="experts", contents=contents, **origin)

    def finder(self) -> FinderRecord | None:
        own = {p.removeprefix(FINDER): x for p, x in self.parts.items() if p.startswith(FINDER)}
        if not (own or self.header.finder):
            return None
        files = {name: TensorFile.of(tensors) for name, tensors in own.items()}
        return FinderRecord(**dict(self.header.finder or {}), files=files)

    def to_bytes(self) -> bytes:
        fields = self.header.to_json()
        tensors = {
            f"{part}/{name}": tensor
            for part, members in self.parts.items()
            for name, tensor in members.items()
        }
        return save(tensors, {KEY: json.dumps({**fields, "checksum": _checksum(fields, tensors)})})

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise ModelError(f"There is no task file at {path}.")
        try:
            # safetensors refuses shapes that the file's bytes do not fill, before it allocates.
            with safe_open(path, "pt") as file:
                fields = _fields(path, file.metadata() or {})
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if fields.pop("checksum") != _checksum(fields, tensors):
                raise ValueError("it does not match its checksum")
            del fields["format"]
            upgrade_expert(fields)
            task = cls(Header.model_validate(fields), _by_part(tensors))
            _check_parts(task)
            return task
        except OSError as error:
            raise ModelError(f"Cannot read {path}: {cause(error)}.") from error
        except ValidationError as error:
            fault = first_fault(error)
        except (AttributeError, KeyError, TypeError, RuntimeError):
            fault = "its header cannot be understood"
        except (SafetensorError, DataError, ValueError) as error:
            fault = str(error)
        raise damaged(path, fault)


def is_task_file(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return KEY in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False


def damaged(path: Path, fault: str) -> ModelError:
    return ModelError(f"{path} is damaged, or no task file: {fault.rstrip('.')}.")


def _marks(expert: ExpertRecord) -> Parts:
    """So that its own lessons cannot flatter it elsewhere. Older experts have only their hashes."""
    if file := expert.files().get(path := roles.MARKS.path()):
        return {path: file.load()}
    if not expert.ledger:
        return {}
    digests = torch.cat([page.load()["digests"] for page in expert.ledger]).unique(dim=0)
    return {path: {"digests": digests, "marks": torch.empty(0, MARK_WIDTH).half()}}


def _roles(header: Header) -> list[roles.Role]:
    shared = roles.shared_by("experts", header.backbone.name, [header])
    return [*roles.of_expert("experts", header), *shared]


def _check_parts(task: TaskFile) -> None:
    own = _roles(task.header)
    if (finder := task.finder()) and not set(finder.classes) <= task.header.classes.keys():
        raise ValueError("its finder has a class that the task lacks")
    paths = [path for path in task.parts if not path.startswith(FINDER)]
    if fault := next(roles.faults(paths, own, own), None):
        raise ValueError(fault)
    pages = sum(path.startswith("ledger/") for path in task.parts)
    if missing := {f"ledger/{page}" for page in range(pages)} - task.parts.keys():
        raise ValueError(f"it lacks {min(missing)}")


def _fields(path: Path, metadata: Mapping[str, str]) -> Any:
    if KEY not in metadata:
        raise ModelError(f"{path} holds tensors, but is no task file. Make one with `pack`.")
    fields = json.loads(metadata[KEY])
    require_readable(fields["format"], path)
    return fields


def _checksum(fields: Mapping[str, object], tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(fields).encode())
    for name, tensor in sorted(tensors.items()):
        kind = str(tensor.dtype).removeprefix("torch.")
        digest.update(json.dumps([name, kind, list(tensor.shape)]).encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _by_part(tensors: Mapping[str, Tensor]) -> Parts:
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for path, tensor in tensors.items():
        part, _, name = path.rpartition("/")
        parts[part][name] = tensor
    return dict(parts)
