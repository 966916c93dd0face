"""`pack` and `add`: tasks out of a model, and into another."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from pydantic import ValidationError

from budwood import atomic
from budwood.backbones import Backbone
from budwood.config import PATCHES
from budwood.data import SIXTEEN_BITS
from budwood.errors import BackboneError, DataError, ModelError
from budwood.experts.heads.solution import solve
from budwood.experts.lessons import revising
from budwood.experts.policy import check_keep
from budwood.experts.routing import growth
from budwood.experts.routing.density import Density
from budwood.experts.routing.router import Router
from budwood.experts.views import ROUTING
from budwood.model.asking.prediction import require_task
from budwood.model.finding import stored
from budwood.model.methods.base import Method, StreamSettings
from budwood.model.methods.experts import ensemble_of, require_experts
from budwood.model.repository import Repository
from budwood.model.transaction import Transaction
from budwood.store import BackboneRecord, Contents, Manifest, TensorFile
from budwood.store.ensemble import StoredEnsemble, load_shared, probe
from budwood.store.records import first_fault
from budwood.store.task_file import A_FOLDER, TaskFile, damaged, is_task_file
from budwood.wording import cause, listed, spanned


def pack(
    manifest: Manifest, path: Path, task: str | None, with_sums: bool, with_pictures: bool
) -> None:
    require_experts(manifest.method, "share")
    if task is None:
        raise ModelError("Name the task to pack.")
    require_task(manifest, task)
    record = next(expert for expert in manifest.contents.experts if expert.name == task)
    record, with_sums = record if with_pictures else record.keeping(()), with_sums or with_pictures
    if with_sums and not record.ledger:
        raise ModelError(f"The task '{task}' was added without its sums, so it has none to pack.")
    if path.exists() and not (path.is_file() and is_task_file(path)):
        raise ModelError(f"{path} exists and is no task file, so it will not be replaced.")

    try:
        finder = stored.narrowed(manifest.finder, record.classes)
        packed = TaskFile.of(manifest.model_copy(update={"finder": finder}), record, with_sums)
    except (DataError, ValidationError) as error:
        fault = first_fault(error) if isinstance(error, ValidationError) else error
        raise ModelError(f"The task '{task}' cannot be packed: {fault}.") from error
    try:
        atomic.write(path, packed.to_bytes())
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {cause(error)}.") from error


def add(
    repository: Repository, path: Path, task: str | None, keep: int | None, into: str | None
) -> int:
    """The task's pictures come in as far as the model's limit allows, which `keep` sets.

    With `into`, it joins that task, and takes no name of its own.
    """
    check_keep(keep)
    require_experts(repository.method_type().name, "share")
    folder = repository.folder
    folder.require_room()
    packed = TaskFile.read(path)
    if into is not None:
        if task is not None:
            raise ModelError("A task that joins another has no name. Give --task or --into.")
        require_task(folder.current(), into)
        task = growth.new_name([expert.name for expert in folder.current().contents.experts])
    guest = packed.as_model(task or packed.header.name)
    with _blaming(path, guest):
        for name in guest.contents.shared:
            load_shared(guest.contents, name)
        if guest.finder:
            stored.memory_of(guest.finder)

    if folder.exists():
        host, method = repository.read()
        _check_fit(host, guest)
    else:
        method = _empty_host(repository, guest)
    backbone = ensemble_of(method, "share").backbone
    with _blaming(path, guest):
        _try_out(guest, backbone)

    with folder.writing(repository.progress):
        host = guest.holding(Contents()).model_copy(update={"revision": 0, "finder": None})
        if folder.exists():
            host = folder.current()
            _check_fit(host, guest)  # again, as another writer may have come between
        experts = [*host.contents.experts, *guest.contents.experts]
        shared = guest.contents.shared | host.contents.shared
        joined = host.contents.model_copy(update={"experts": experts, "shared": shared})
        transaction = Transaction(
            folder, repository.restore(host.holding(joined)), host, repository.progress
        )
        transaction.finder = stored.joined(host.finder, guest.finder)
        if into is not None:
            _join(transaction, guest.contents.experts[0].name, into)
        transaction.apply(StreamSettings(keep=host.contents.keep if keep is None else keep))
        if host.preprocessing > 1:
            transaction.amend(value_range=host.value_range or guest.value_range)
        transaction.save(f"added a task into '{into}'" if into else guest.summary)
    manifest = transaction.saved
    if keep is None and packed.header.keep > manifest.contents.keep:
        logging.getLogger("budwood").info(
            f"The file has up to {packed.header.keep:,} pictures of each class, and this model "
            f"keeps {manifest.contents.keep or 'none'}. To take them all, add it with --keep."
        )
    if not into and (names := sorted({*host.contents.classes()} & {*guest.contents.classes()})):
        logging.getLogger("budwood").info(
            f"Another task has {listed(names)} too. If the two are of one domain, they do better "
            "as one: `undo`, and add the file with --into."
        )
    if manifest.preprocessing != guest.preprocessing:
        logging.getLogger("budwood").info(
            "The task and the model were made by releases that read some kinds of image file "
            "differently. The model's way now holds, so the task's scores may move."
        )
    return manifest.revision


def _join(transaction: Transaction, guest: str, into: str) -> None:
    require_task(transaction.basis, into)
    experts = ensemble_of(transaction.method, "share").experts
    if not (other := experts.pop(guest)).can_learn:
        raise ModelError("Only a task that was packed with --with-sums can join another.")
    experts[into] = revising.joined(experts[into], other)


def _empty_host(repository: Repository, guest: Manifest) -> Method:
    if _backbone_of(guest).name == A_FOLDER and not repository.backbones.name:
        raise BackboneError(
            "The task was made on a backbone in a local folder. Say where with --backbone."
        )
    try:
        return repository.restore(guest.holding(Contents(shared=guest.contents.shared)))
    except (BackboneError, ModelError) as error:
        raise type(error)(
            f"A model for this task needs {_backbone_of(guest).name} at {guest.image_size} px, "
            f"or a copy of it named with --backbone. {error}"
        ) from error


@torch.no_grad()
def _try_out(guest: Manifest, backbone: Backbone) -> None:
    """Finite weights can still overflow, and one NaN density would draw every image to the task."""
    own = StoredEnsemble(backbone, guest.contents)
    own.check_files()
    (expert,) = own.ensemble.experts.values()
    features = expert.network.embed(probe(backbone))
    results = [*expert.answer(features), Router([expert]).costs(features)]
    if expert.inspector:
        patches = backbone.patch_features(backbone.shared(probe(backbone))).cpu()
        results += expert.inspector.judge(patches, results[0])
    if expert.can_learn:
        statistics = expert.statistics()
        if not statistics.is_consistent():
            raise ModelError("its sums do not count the images that its header does")
        head = solve(statistics, expert.views, backbone.meaning).head
        density = Density.fit(statistics.sums(ROUTING))
        results += [head.logits(features), density.negative_log_likelihood(features[ROUTING])]
    if not all(result.isfinite().all() for result in results):
        raise ModelError("its answers are not finite")


def _check_fit(host: Manifest, guest: Manifest) -> None:
    ours, theirs = _backbone_of(host), _backbone_of(guest)
    (record,) = guest.contents.experts
    both_patches = ours.name == theirs.name == PATCHES
    difference = "other weights" if PATCHES in (ours.name, theirs.name) else ours.difference(theirs)
    if difference and not both_patches:
        raise BackboneError(
            f"The task was made on the backbone {theirs.name}, and the model's, {ours.name}, "
            f"has {difference}."
        )
    if host.image_size != guest.image_size:
        raise ModelError(
            f"The task was made for an image size of {guest.image_size} px, "
            f"and the model's is {host.image_size} px."
        )
    our_range = SIXTEEN_BITS if host.preprocessing == 1 else host.value_range
    if our_range and guest.value_range and our_range != guest.value_range:
        raise ModelError(
            f"The task was made for images of the range {spanned(guest.value_range)}, "
            f"and the model's is {spanned(our_range)}. Add it to a new folder instead."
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
    require_experts(manifest.method, "share")
    assert manifest.backbone is not None
    return manifest.backbone


@contextmanager
def _blaming(path: Path, guest: Manifest) -> Iterator[None]:
    """A fault in a file of `guest` is one in that part of the task file."""
    try:
        yield
    except ModelError as error:
        fault = str(error).removeprefix("The model is damaged: ")
        parts = guest.contents.shared_files() | guest.contents.experts[0].files()
        for part, file in parts.items():
            fault = fault.replace(file.name, part)
        raise damaged(path, fault) from error
