from typing import Annotated

from typer import Argument, BadParameter, Option

from budwood.cli import options
from budwood.cli.output import show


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
