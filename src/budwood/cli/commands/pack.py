from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from budwood.cli import options
from budwood.cli.output import show
from budwood.wording import sized


def pack(
    folder: options.ModelFolder,
    file: Annotated[Path, Argument(metavar="FILE", help="The task file to write.")],
    task: Annotated[str, Option(metavar="NAME", help="The task to pack.")],
    with_sums: Annotated[
        bool, Option("--with-sums", help="Include what the task needs to go on learning.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write one task as one file, for `add` to put into another model."""
    from budwood import Model

    Model(folder).pack(file, task=task, with_sums=with_sums)
    size = file.stat().st_size
    lines = [f"Packed the task '{task}' into {file} ({sized(size)})."]
    if not with_sums:
        lines.append("It can predict anywhere, but not learn more. --with-sums allows that too.")
    show({"file": str(file), "task": task, "bytes": size}, lines, as_json=as_json)
