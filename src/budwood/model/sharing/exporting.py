"""`export`: a model as ONNX."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from budwood.config import COMPANION
from budwood.extras import require_extra
from budwood.model.asking.compiling import cache_for, link
from budwood.model.asking.prediction import asked_experts, require_classes, unknown_notes
from budwood.model.finding.looking import Looker
from budwood.model.methods.experts import require_experts
from budwood.model.repository import Repository
from budwood.store.promises import Promises

if TYPE_CHECKING:
    from budwood.engine.linking import Linker

COMPANION_LICENCE = (
    "Apache-2.0, but it was trained on ImageNet, which is for non-commercial research only, and "
    "timm says to assume that ImageNet's licence applies to its weights"
)


def export(repository: Repository, folder: Path, task: str | None, int8: bool) -> None:
    require_extra("export")
    from budwood.engine.export import write

    require_experts(repository.method_type().name, "export")
    manifest = repository.folder.reading(lambda _: repository.read().manifest.portable())
    require_classes(manifest, task)
    experts, promises = asked_experts(manifest, task), Promises(manifest, task, fast=int8)
    limits = [[promises.limits(each.name, label) for label in each.classes] for each in experts]
    assert manifest.backbone is not None
    backbone = Path(manifest.backbone.name)
    labels: dict[str, object] = {
        "revision": manifest.revision,
        "backbone": backbone.name if backbone.is_absolute() else manifest.backbone.name,
        "image_size": manifest.image_size,
        "preprocessing": manifest.preprocessing,
        "range": manifest.value_range,
        "tasks": [
            {"name": each.name, "classes": list(each.classes)}
            | ({} if each.normal is None else {"normal": each.normal})
            | ({"stale": promises.are_stale(each.name)} if any(own) else {})
            for each, own in zip(experts, limits, strict=True)
        ],
    }
    log = logging.getLogger("budwood")
    for note in promises.notes():
        log.warning(note)
    for note in unknown_notes(manifest, [each.name for each in experts]):
        log.info(note)
    if any(each.companion for each in experts):
        labels["companion"] = {"name": COMPANION, "licence": COMPANION_LICENCE}
        log.info(f"The export holds the network {COMPANION}. Its licence is {COMPANION_LICENCE}.")

    def linked() -> "Linker":
        twin = partial(repository.twin, "cpu")
        with suppress(OSError):  # An export needs no cache.
            return link(manifest, experts, twin, cache_for(manifest))
        return link(manifest, experts, twin, None)

    if looker := Looker.of(repository, manifest, task):
        labels["finder"] = {"size": looker.size, "depth": looker.depth}
    finder = partial(looker.exported, int8=int8) if looker else None
    write(folder, linked, limits, labels, int8, finder)
