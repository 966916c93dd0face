"""`pack` and `add`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from budwood.cli import options
from budwood.cli.output import show
from budwood.cli.progress import showing_progress
from budwood.wording import counted, listed, sized


def pack(
    folder: options.ModelFolder,
    file: Annotated[Path, Argument(metavar="FILE", help="The task file to write.")],
    task: Annotated[str, Option(metavar="NAME", help="The task to pack.")],
    with_sums: Annotated[
        bool, Option("--with-sums", help="Include what the task needs to go on learning.")
    ] = False,
    with_pictures: Annotated[
        bool, Option("--with-pictures", help="Include its kept pictures, and its sums.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write one task as one file, for `add` to put into another model."""
    from budwood import Model

    Model(folder).pack(file, task=task, with_sums=with_sums, with_pictures=with_pictures)
    size = file.stat().st_size
    lines = [f"Packed the task '{task}' into {file} ({sized(size)})."]
    if not (with_sums or with_pictures):
        lines.append("It can predict anywhere, but not learn more. --with-sums allows that too.")
    show({"file": str(file), "task": task, "bytes": size}, lines, as_json=as_json)


def add(
    folder: options.ModelFolder,
    file: Annotated[Path, Argument(metavar="FILE", help="A task file that `pack` wrote.")],
    task: Annotated[
        str | None, Option(metavar="NAME", help="The task's name here. Default: as it was packed.")
    ] = None,
    into: Annotated[
        str | None,
        Option(metavar="TASK", help="Join it to this task, as if both were taught there."),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(metavar="NAME", help="The backbone's folder, if the packer had it in one."),
    ] = None,
    keep: options.Keep = None,
    as_json: options.Json = False,
) -> None:
    """Put a packed task into a model with the same backbone and image size.

    Makes MODEL if it does not exist. Reading the file runs no code.
    """
    from budwood import Model

    with showing_progress() as progress:
        model = Model(folder, backbone=backbone, progress=progress)
        revision = model.add(file, task=task, keep=keep, into=into)
    experts = model.info().experts
    added = next((each for each in experts if each.name == into), experts[-1])
    lines = [
        f"Added {'to ' * bool(into)}the task '{added.name}'. Saved revision {revision}.",
        f"It has {counted(len(added.classes), 'class')}: {listed(added.classes, quote='')}",
    ]
    if not added.can_learn:
        lines.append("It came without its sums, so it predicts but cannot learn more.")
    record = {"revision": revision, "task": added.name, "classes": added.classes}
    show(record, lines, as_json=as_json)
