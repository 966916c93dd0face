from typing import Annotated

from typer import Argument, Option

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
