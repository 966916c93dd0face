"""`rename`, `forget` and `undo`."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from budwood.cli import options
from budwood.cli.output import show


def rename(
    folder: options.ModelFolder,
    old: Annotated[str, Argument(metavar="OLD", help="The class's name.")],
    new: Annotated[str, Argument(metavar="NEW", help="Its new name.")],
    task: Annotated[
        str | None, Option(metavar="NAME", help="The expert, when several hold the class.")
    ] = None,
    backbone: options.MovedBackbone = None,
    as_json: options.Json = False,
) -> None:
    """Give a class another name."""
    from budwood import Model

    revision = Model(folder, backbone=backbone).rename(old, new, task=task)
    summary = f"Renamed '{old}' to '{new}'. Saved revision {revision}."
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
    backbone: options.MovedBackbone = None,
    as_json: options.Json = False,
) -> None:
    """Drop a class, or a whole task.

    A dropped class is never predicted again, but this is not unlearning: what its images added to
    the expert's adapter and shared statistics stays.
    """
    if label is None and task is None:
        raise BadParameter("name a class, or a task with --task.", param_hint="CLASS")

    from budwood import Model

    revision = Model(folder, backbone=backbone).forget(label, task=task)
    what = f"the task '{task}'" if label is None else f"the class '{label}'"
    summary = f"Forgot {what}. Saved revision {revision}; `budwood undo` brings it back."
    show({"revision": revision}, [summary], as_json=as_json)


def undo(folder: options.ModelFolder, as_json: options.Json = False) -> None:
    """Step back one revision.

    `budwood info` lists the revisions that are kept.
    """
    from budwood import Model

    revision = Model(folder).undo()
    summary = f"Undid the last change. The model is at revision {revision}."
    show({"revision": revision}, [summary], as_json=as_json)
