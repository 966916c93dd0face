"""`rename`, `forget` and `undo`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, BadParameter, Option

from budwood.cli import options
from budwood.cli.output import fail_on, show
from budwood.cli.progress import showing_progress
from budwood.results import Withdrawal
from budwood.wording import counted, listed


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

    revision = Model(folder, backbone=backbone).rename(old, new, task=task, merge=merge)
    change = f"Merged '{old}' into '{new}'" if merge else f"Renamed '{old}' to '{new}'"
    summary = f"{change}. Saved revision {revision}."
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
    backbone: options.MovedBackbone = None,
    as_json: options.Json = False,
) -> None:
    """Drop a class, a whole task, or some images.

    A dropped class is never predicted again, but this is not unlearning: an adapter keeps what it
    was trained on, and the earlier revisions keep the class's features. Its kept pictures leave
    every revision, so `undo` does not bring those back.
    """
    if label is None and task is None and not images:
        raise BadParameter("name a class, or a task with --task, or --images.", param_hint="CLASS")

    from budwood import Model

    if images:
        with showing_progress() as progress:
            model = Model(folder, backbone=backbone, progress=progress)
            withdrawal = model.forget(label, task=task, images=options.inputs(images))
        assert isinstance(withdrawal, Withdrawal)
        show(withdrawal, _describe(withdrawal), as_json=as_json)
        fail_on(withdrawal.unreadable)
        return
    revision = Model(folder, backbone=backbone).forget(label, task=task)
    what = f"the task '{task}'" if label is None else f"the class '{label}'"
    summary = f"Forgot {what}. Saved revision {revision}; `budwood undo` brings it back."
    show({"revision": revision}, [summary], as_json=as_json)


def _describe(withdrawal: Withdrawal) -> Iterator[str]:
    if withdrawal.images:
        images = counted(withdrawal.images, "image")
        yield f"Withdrew {images}. Saved revision {withdrawal.revision}."
    else:
        yield f"Nothing to withdraw: the model is unchanged, at revision {withdrawal.revision}."
    if withdrawal.not_learned:
        yield f"Passed over {counted(withdrawal.not_learned, 'image')} that it has no record of."
    if withdrawal.classes_removed:
        yield f"That emptied and removed {listed(withdrawal.classes_removed)}."


def undo(folder: options.ModelFolder, as_json: options.Json = False) -> None:
    """Step back one revision.

    `budwood info` lists the revisions that are kept.
    """
    from budwood import Model

    revision = Model(folder).undo()
    summary = f"Undid the last change. The model is at revision {revision}."
    show({"revision": revision}, [summary], as_json=as_json)
