"""`rename`, `forget`, `undo` and `redo`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from budwood.cli import options
from budwood.cli.output import fail_on, show
from budwood.cli.progress import showing_progress
from budwood.results import Withdrawal
from budwood.wording import counted, listed

if TYPE_CHECKING:
    from budwood.store import Manifest


def rename(
    folder: options.ModelFolder,
    old: Annotated[str, Argument(metavar="OLD", help="The class's name.")],
    new: Annotated[str, Argument(metavar="NEW", help="Its new name.")],
    task: Annotated[
        str | None, Option(metavar="NAME", help="The expert, when several hold the class.")
    ] = None,
    merge: Annotated[bool, Option("--merge", help="Join OLD to the class NEW.")] = False,
    backbone: options.MovedBackbone = None,
    as_json: options.Json = False,
) -> None:
    """Give a class another name, or merge it into another class."""
    from budwood import Model
    from budwood.store import Folder

    revision = Model(folder, backbone=backbone).rename(old, new, task=task, merge=merge)
    change = Folder(folder).current().summary
    summary = f"{change[0].upper()}{change[1:]}. Saved revision {revision}."
    show({"revision": revision}, [summary], as_json=as_json)


def forget(
    folder: options.ModelFolder,
    label: Annotated[str | None, Argument(metavar="CLASS", help="The class to drop.")] = None,
    task: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The expert, when several hold the class. Without CLASS, the task to drop.",
        ),
    ] = None,
    images: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Withdraw these images instead. May be given several times."),
    ] = None,
    pinned: Annotated[bool, Option("--pinned", help="Drop the pinned test set instead.")] = False,
    backbone: options.MovedBackbone = None,
    as_json: options.Json = False,
) -> None:
    """Drop a class, a whole task, or some images.

    A dropped class is never predicted again, but this is not unlearning: an adapter keeps what it
    was trained on, and the earlier revisions keep the class's features. Its kept pictures leave
    every revision, so `undo` does not bring those back.
    """
    if label is None and task is None and not (images or pinned):
        raise BadParameter("name a class, or a task with --task, or --images.", param_hint="CLASS")

    from budwood import Model
    from budwood.store import Folder

    store = Folder(folder)
    before = store.current()
    if images and not pinned:
        with showing_progress() as progress:
            model = Model(folder, backbone=backbone, progress=progress)
            withdrawal = model.forget(label, task=task, images=options.inputs(images))
        assert isinstance(withdrawal, Withdrawal)
        show(withdrawal, _describe(withdrawal, store.current()), as_json=as_json)
        fail_on(withdrawal.unreadable)
        return
    revision = Model(folder, backbone=backbone).forget(
        label, task=task, images=images, pinned=pinned
    )
    what = f"the task '{task}'" if label is None else f"the class '{label}'"
    what = "the pinned images" if pinned else what
    lines = [f"Forgot {what}. {_saved(store.current())}"]
    if revision == before.revision:
        lines = [
            f"Only an undone lesson has {what}. Any pictures that were kept for `budwood redo` "
            "are deleted, and the rest of it goes with the next change."
        ]
    show({"revision": revision}, lines, as_json=as_json)


def _saved(manifest: "Manifest") -> str:
    saved = f"Saved revision {manifest.revision}; `budwood undo` takes that back"
    if not manifest.erased:
        return f"{saved}."
    return f"{saved}, but for {counted(manifest.erased, 'kept picture')}, now deleted for good."


def _describe(withdrawal: Withdrawal, manifest: "Manifest") -> Iterator[str]:
    if withdrawal.images:
        yield f"Withdrew {counted(withdrawal.images, 'image')}. {_saved(manifest)}"
    else:
        yield f"Nothing to withdraw: the model is unchanged, at revision {withdrawal.revision}."
    if withdrawal.not_learned:
        yield f"Passed over {counted(withdrawal.not_learned, 'image')} that it has no record of."
    if withdrawal.classes_removed:
        yield f"That emptied and removed {listed(withdrawal.classes_removed)}."


def undo(folder: options.ModelFolder, as_json: options.Json = False) -> None:
    """Step back one revision, even the first.

    `budwood info` lists the revisions that are kept, and `budwood redo` steps forward again.
    """
    from budwood.store import Folder

    store = Folder(folder)
    with showing_progress() as progress:
        revision, change = store.undo(progress=progress)
    state = f"The model is at revision {revision}." if revision else "No model is left."
    lines = [f"Undid the last change{f' ({change.summary})' if change else ''}. {state}"]
    if change and change.erased:
        lines.append(f"It deleted {counted(change.erased, 'kept picture')} for good.")
    if change and store.undone():
        lines.append("`budwood redo` brings it back, until the next change.")
        staying = store.current().contents.pictures() if revision else set()
        if pictures := len(change.contents.pictures() - staying):
            lines.append(f"Until then the folder still holds {counted(pictures, 'picture')} of it.")
    show({"revision": revision}, lines, as_json=as_json)


def redo(folder: options.ModelFolder, as_json: options.Json = False) -> None:
    """Take back an `undo`.

    Several can be taken back in turn, until the model is next changed.
    """
    from budwood.store import Folder

    with showing_progress() as progress:
        revision, change = Folder(folder).redo(progress=progress)
    assert change is not None
    summary = f"Redid the change ({change.summary}). The model is at revision {revision}."
    show({"revision": revision}, [summary], as_json=as_json)
