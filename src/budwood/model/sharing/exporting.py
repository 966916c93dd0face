"""`export`: a model as ONNX."""

import logging
from pathlib import Path

from budwood.extras import require_extra
from budwood.model.asking.prediction import require_classes, unknown_notes
from budwood.model.repository import Repository
from budwood.store.promises import Promises
from budwood.wording import STALE


def export(repository: Repository, folder: Path, task: str | None, int8: bool) -> None:
    require_extra("export")
    from budwood.export import write

    repository.method_type().require("export")
    # Tracing swaps a network's weights for a while, so it gets a copy that no prediction uses.
    manifest, method = repository.twin("cpu").read()
    require_classes(manifest, task)
    experts = method.stored_ensemble("export").ensemble.experts
    chosen = [experts[name] for name in experts if task in (None, name)]
    promises = Promises(manifest)
    limits = [[promises.limits(each.name, label) for label in each.classes] for each in chosen]
    if stale := [each.name for each in chosen if promises.are_stale(each.name)]:
        logging.getLogger("budwood").warning(STALE)
    for note in unknown_notes(manifest, [each.name for each in chosen]):
        logging.getLogger("budwood").info(note)
    write(
        chosen, limits, stale, repository.preprocessing(manifest), folder, int8, repository.progress
    )
