"""`rename` and `forget`."""

from budwood.errors import ModelError
from budwood.model.prediction import require_task
from budwood.model.repository import Repository
from budwood.model.transaction import Transaction
from budwood.store import ExpertRecord
from budwood.wording import listed


def rename(repository: Repository, old: str, new: str, task: str | None) -> int:
    with repository.transaction() as transaction:
        holder = _holder(transaction, old, task)
        if new in holder.classes:
            raise ModelError(f"'{holder.name}' has a class '{new}' already.")
        transaction.method.rename(old, new, holder.name)
        transaction.save(f"renamed '{old}' to '{new}'")
        return transaction.saved.revision


def forget(repository: Repository, label: str | None, task: str | None) -> int:
    with repository.transaction() as transaction:
        transaction.purges = True
        if label is not None:
            transaction.method.forget(label, _holder(transaction, label, task).name)
            transaction.save(f"forgot the class '{label}'")
        elif task is not None:
            require_task(transaction.basis, task)
            transaction.method.forget(None, task)
            transaction.save(f"forgot the task '{task}'")
        else:
            raise ModelError("Name a class to forget, or a whole task with --task.")
        return transaction.saved.revision


def _holder(transaction: Transaction, label: str, task: str | None) -> ExpertRecord:
    manifest = transaction.basis
    require_task(manifest, task)
    experts = [expert for expert in manifest.contents.experts if task in (None, expert.name)]
    holders = [expert for expert in experts if label in expert.classes]
    if not holders:
        where = f"The task '{task}'" if task else "The model"
        raise ModelError(f"{where} has no class '{label}'.")
    if len(holders) > 1 and transaction.method.has_tasks:
        names = listed(expert.name for expert in holders)
        raise ModelError(f"Several tasks have a class '{label}': {names}. Choose one with --task.")
    return holders[0]
