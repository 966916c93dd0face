"""`pack` and `add`: a task out of one model and into another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from pydantic import ValidationError

from budwood.backbones import Backbone
from budwood.config import PATCHES
from budwood.errors import BackboneError, DataError, ModelError
from budwood.experts.expert import Expert
from budwood.model import task_checks
from budwood.model.keeper import Keeper
from budwood.model.methods import StoredExperts
from budwood.model.prediction import require_task
from budwood.model.task_file import Header, TaskFile, damaged, is_task_file
from budwood.store import BackboneRecord, Contents, ExpertRecord, Manifest, TensorFile, atomic
from budwood.store.manifest import first_fault
from budwood.wording import cause


def pack(manifest: Manifest, path: Path, task: str | None, with_sums: bool) -> None:
    _require_tasks(manifest.method)
    if task is None:
        raise ModelError("Name the task to pack.")
    require_task(manifest, task)
    record = next(expert for expert in manifest.contents.experts if expert.name == task)
    if with_sums and not record.learning:
        raise ModelError(f"The task '{task}' was added without its sums, so it has none to pack.")
    if path.exists() and not (path.is_file() and is_task_file(path)):
        raise ModelError(f"{path} exists and is no task file, so it will not be replaced.")

    needed = (PATCHES, "base") if record.adapter == "mask-rkr" else (PATCHES,)
    groups = {
        "inference": record.inference,
        "shared": {role: file for role, file in manifest.contents.shared.items() if role in needed},
        "learning": record.learning if with_sums else {},
        "ledger": {str(n): page for n, page in enumerate(record.ledger)} if with_sums else {},
    }
    parts = {
        f"{group}/{role}": file.load()
        for group, files in groups.items()
        for role, file in files.items()
    }
    try:
        header = Header.model_validate(
            record.model_dump(include={"name", "adapter", "tunable", "classes"})
            | {"backbone": manifest.backbone, "image_size": manifest.image_size}
        )
    except (DataError, ValidationError) as error:
        fault = first_fault(error) if isinstance(error, ValidationError) else error
        raise ModelError(f"The task '{task}' cannot be packed: {fault}.") from error
    try:
        atomic.write(path, TaskFile(header, parts).to_bytes())
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {cause(error)}.") from error


def add(keeper: Keeper, path: Path, task: str | None) -> int:
    _require_tasks(keeper.method_name())
    keeper.folder.require_room()
    packed = TaskFile.read(path)
    with _blaming(path):
        task_checks.check_parts(packed)
    guest = _as_model(packed, task or packed.header.name)
    (record,) = guest.contents.experts

    if keeper.folder.exists():
        host, method = keeper.read()
        _check_fit(host, guest)
        assert isinstance(method, StoredExperts)
        backbone = method.backbone
    else:
        backbone = _backbone_for(keeper, guest)
    with _blaming(path):
        task_checks.check_shapes(packed, backbone)
        task_checks.try_out(Expert(record, backbone, guest.contents.shared.get("base")))

    with keeper.folder.writing(keeper.progress):
        if keeper.folder.exists():
            host = keeper.folder.current()
            _check_fit(host, guest)  # again, as another writer may have come between
            contents = Contents(
                experts=[*host.contents.experts, record],
                shared=guest.contents.shared | host.contents.shared,
            )
            fields = {"revision": host.revision + 1, "summary": guest.summary, "bookmark": None}
            manifest = host.model_copy(update={**fields, "contents": contents})
        else:
            manifest = guest
        # Named as it was found now, which may be another folder than before.
        found = _backbone_of(manifest).model_copy(update={"name": backbone.name})
        keeper.folder.commit(manifest.model_copy(update={"backbone": found}))
    return manifest.revision


def _as_model(packed: TaskFile, name: str) -> Manifest:
    """The first revision of a model that holds only this task."""

    def files(group: str) -> dict[str, TensorFile]:
        return {
            part.removeprefix(f"{group}/"): TensorFile.of(tensors)
            for part, tensors in packed.parts.items()
            if part.startswith(f"{group}/")
        }

    header, pages, shared = packed.header, files("ledger"), files("shared")
    record = ExpertRecord(
        name=name,
        adapter=header.adapter,
        tunable=header.tunable,
        classes=header.classes,
        inference=files("inference"),
        learning=files("learning"),
        ledger=[pages[number] for number in sorted(pages, key=int)],
    )
    fingerprint = shared[PATCHES].sha256 if PATCHES in shared else header.backbone.fingerprint
    return Manifest(
        revision=1,
        summary=f"added the task '{name}'",
        method="experts",
        backbone=BackboneRecord(name=header.backbone.name, fingerprint=fingerprint),
        image_size=header.image_size,
        contents=Contents(experts=[record], shared=shared),
    )


def _backbone_for(keeper: Keeper, guest: Manifest) -> Backbone:
    empty = Contents(shared=guest.contents.shared)
    try:
        method = keeper.restore(guest.holding(empty))
    except (BackboneError, ModelError) as error:
        raise type(error)(
            f"A model for this task needs {_backbone_of(guest).name} at {guest.image_size} px, "
            f"or a copy of it named with --backbone. {error}"
        ) from error
    assert isinstance(method, StoredExperts)
    return method.backbone


def _check_fit(host: Manifest, guest: Manifest) -> None:
    ours, theirs = _backbone_of(host), _backbone_of(guest)
    (record,) = guest.contents.experts
    both_patches = ours.name == theirs.name == PATCHES
    if not both_patches and (
        ours.fingerprint != theirs.fingerprint or PATCHES in (ours.name, theirs.name)
    ):
        raise BackboneError(
            f"The task was made on the backbone {theirs.name}, and the model's, {ours.name}, "
            "has other weights."
        )
    if host.image_size != guest.image_size:
        raise ModelError(
            f"The task was made for an image size of {guest.image_size} px, "
            f"and the model's is {host.image_size} px."
        )
    for role, what in ((PATCHES, "set of patch filters"), ("base", "mask-rkr base")):
        if _clash(role, host.contents.shared, guest.contents.shared):
            raise ModelError(
                f"The task was made on another {what} than the model's, and a model has only "
                "one. Add it to a new folder instead."
            )
    if any(expert.name == record.name for expert in host.contents.experts):
        raise ModelError(
            f"The model has a task '{record.name}' already. Give the new one another name with "
            "--task, or forget the old one."
        )


def _clash(role: str, ours: Mapping[str, TensorFile], theirs: Mapping[str, TensorFile]) -> bool:
    """By value, since two releases of safetensors may write the same tensors differently."""
    if role not in ours or role not in theirs:
        return False
    a, b = ours[role].load(), theirs[role].load()
    return a.keys() != b.keys() or not all(torch.equal(a[name], b[name]) for name in a)


def _backbone_of(manifest: Manifest) -> BackboneRecord:
    _require_tasks(manifest.method)
    assert manifest.backbone is not None
    return manifest.backbone


def _require_tasks(method: str) -> None:
    if method != "experts":
        raise ModelError(f"A {method} model's experts are no tasks, so it has no task files.")


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, ModelError) as error:
        raise damaged(path, str(error)) from error
