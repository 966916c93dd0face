"""`rename`, `forget` and `undo`."""

from budwood.errors import ModelError
from budwood.model.keeper import Keeper
from budwood.model.prediction import require_task
from budwood.store import ExpertRecord, Manifest
from budwood.wording import listed


def rename(keeper: Keeper, old: str, new: str, task: str | None) -> int:
    with keeper.draft() as draft:
        holder = _holder(draft.basis, old, task)
        if new in holder.classes:
            raise ModelError(f"'{holder.name}' has a class '{new}' already.")
        draft.method.rename(old, new, holder.name)
        draft.save(f"renamed '{old}' to '{new}'")
        return draft.saved.revision


def forget(keeper: Keeper, label: str | None, task: str | None) -> int:
    with keeper.draft() as draft:
        if label is not None:
            draft.method.forget(label, _holder(draft.basis, label, task).name)
            draft.save(f"forgot the class '{label}'")
        elif task is not None:
            require_task(draft.basis, task)
            draft.method.forget(None, task)
            draft.save(f"forgot the task '{task}'")
        else:
            raise ModelError("Name a class to forget, or a whole task with --task.")
        return draft.saved.revision


def undo(keeper: Keeper, checksum: str | None = None) -> int:
    """Naming the revision by its checksum spares one that another writer has saved since."""
    keeper.folder.current()  # Taking the lock would make a folder where there is no model.
    with keeper.folder.writing(keeper.progress):
        if checksum is not None and (current := keeper.folder.current()).checksum != checksum:
            raise ModelError(
                "Nothing was undone: the model has changed since, and is at revision "
                f"{current.revision} ({current.summary})."
            )
        return keeper.folder.undo().revision


def _holder(manifest: Manifest, label: str, task: str | None) -> ExpertRecord:
    require_task(manifest, task)
    experts = [expert for expert in manifest.contents.experts if task in (None, expert.name)]
    holders = [expert for expert in experts if label in expert.classes]
    if not holders:
        where = f"The task '{task}'" if task else "The model"
        raise ModelError(f"{where} has no class '{label}'.")
    # DSSAE's experts share one list of classes.
    if len(holders) > 1 and manifest.method == "experts":
        names = listed(expert.name for expert in holders)
        raise ModelError(f"Several tasks have a class '{label}': {names}. Choose one with --task.")
    return holders[0]
