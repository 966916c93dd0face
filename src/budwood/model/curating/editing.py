"""`rename` and `forget`."""

from collections.abc import Iterable

from budwood.data import Decoded
from budwood.engine.cache import remove_learned_copies
from budwood.errors import ModelError
from budwood.experts.inspection.normality import NO_IMAGES
from budwood.experts.lessons import revising
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.memory.pictures import keeping
from budwood.model import pinning
from budwood.model.asking.prediction import require_task
from budwood.model.finding import learning, stored
from budwood.model.methods.base import Method, reader_of
from budwood.model.methods.experts import ensemble_of, require_experts
from budwood.model.reading import Reading
from budwood.model.repository import Repository
from budwood.model.transaction import Transaction
from budwood.results import Withdrawal
from budwood.store import ExpertRecord
from budwood.store.manifest import PromiseRecord
from budwood.wording import counted, listed


def rename(repository: Repository, old: str, new: str, task: str | None, merge: bool) -> int:
    with repository.transaction() as transaction:
        holder = _holder(transaction, old, task)
        if merge and (new == old or new not in transaction.basis.contents.classes(task)):
            raise ModelError(f"There is no other class '{new}' to merge '{old}' into.")
        if merge:
            _merge(transaction.method, old, new, holder)
        elif new not in holder.classes:
            transaction.method.rename(old, new, holder.name)
            _rename_promises(transaction, old, new, holder.name)
        else:
            raise ModelError(
                f"'{holder.name}' has a class '{new}' already. To join the two, give --merge."
            )
        if old not in transaction.method.contents().classes():
            transaction.finder = stored.renamed(transaction.finder, old, new)
            if pinned := transaction.basis.pinned:
                labels = [new if label == old else label for label in pinned.labels]
                transaction.amend(pinned=pinned.model_copy(update={"labels": labels}))
        transaction.save(f"merged '{old}' into '{new}'" if merge else f"renamed '{old}' to '{new}'")
        return transaction.saved.revision


def _merge(method: Method, old: str, new: str, holder: ExpertRecord) -> None:
    ensemble = ensemble_of(method, "mend")
    if new not in holder.classes:
        raise ModelError(
            f"'{old}' is in '{holder.name}', and '{new}' is in another task, so they cannot be "
            "merged. Without --merge, both answer to the one name."
        )
    if old == holder.normal:
        raise ModelError(
            f"'{old}' is the normal class, so '{new}' would come to mean good parts. If they are "
            f"good, merge '{new}' into '{old}'."
        )
    merged = revising.merged(ensemble.experts[holder.name], old, new)
    ensemble.experts[holder.name] = keeping(merged, ensemble.keep, NO_IMAGES)


def _rename_promises(transaction: Transaction, old: str, new: str, holder: str) -> None:
    """A promise follows its class. If the name is shared with another task, it goes stale."""
    before, after = transaction.basis.contents, transaction.method.contents()

    def renamed(promise: PromiseRecord) -> PromiseRecord:
        if promise.label not in (old, new) or promise.task not in (None, holder):
            return promise
        is_shared = old in after.classes(promise.task) or new in before.classes(promise.task)
        return promise.model_copy(update={"fingerprint": ""} if is_shared else {"label": new})

    transaction.amend(promises=list(map(renamed, transaction.basis.promises)))


def withdraw(repository: Repository, reading: Reading, task: str | None) -> Withdrawal:
    """They are known by their pixels, so a copy under another name will do."""
    require_experts(repository.method_type().name, "mend")
    require_task(repository.read().manifest, task)
    given = {image.digest for image in reading.images("Checking images")}
    read = reader_of(reading, "Withdrawing images")
    with repository.transaction() as transaction:
        transaction.purges, found = True, set[bytes]()
        remove_learned_copies()
        ensemble = ensemble_of(transaction.method, "mend")
        for name in [name for name in ensemble.experts if task in (None, name)]:
            seen = ensemble.experts[name].seen_images() | ensemble.experts[name].guessed_images()
            if labels := {digest: seen[digest] for digest in given & seen.keys()}:
                found.update(labels)
                if rest := revising.withdrawn(ensemble.experts[name], Dataset(labels, read)):
                    ensemble.experts[name] = rest
                else:
                    del ensemble.experts[name]
        found |= learning.withdraw(repository, transaction, reading.source, given, task)
        transaction.amend(pinned=pinning.without(transaction.basis, lambda i: i.digest in given))
        transaction.save(f"withdrew {counted(len(found), 'image')}")
        before, after = transaction.basis.contents, transaction.saved.contents
        return Withdrawal(
            revision=transaction.saved.revision,
            images=len(found),
            not_learned=len(given - found),
            classes_removed=sorted({*before.classes(task)} - {*after.classes(task)}),
            unreadable=reading.unreadable,
        )


def forget(repository: Repository, label: str | None, task: str | None) -> int:
    with repository.transaction() as transaction:
        transaction.purges = True
        remove_learned_copies()
        if (label or task) and transaction.forget_undone(label, task):
            return transaction.saved.revision
        if label is not None:
            transaction.method.forget(label, _holder(transaction, label, task).name)
        elif task is not None:
            require_task(transaction.basis, task)
            transaction.method.forget(None, task)
        else:
            raise ModelError("Name a class to forget, or a whole task with --task.")
        gone = {*transaction.basis.contents.classes()} - {*transaction.method.contents().classes()}
        transaction.amend(pinned=pinning.without(transaction.basis, lambda i: i.label in gone))
        transaction.save(f"forgot the class '{label}'" if label else f"forgot the task '{task}'")
        return transaction.saved.revision


def pin(repository: Repository, images: Iterable[Decoded], task: str | None) -> int:
    """In place of any earlier test set. With no images, it only drops that."""
    record = pinning.pinned(images, task)
    with repository.transaction() as transaction:
        if not (record or transaction.basis.pinned):
            raise ModelError("The model has no pinned images.")
        transaction.amend(pinned=record)
        transaction.purges = not record
        pinned = counted(len(record.labels), "test image") if record else None
        transaction.save(f"pinned {pinned}" if pinned else "dropped the pinned images")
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
