from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from budwood.cli import options
from budwood.cli.output import show
from budwood.cli.progress import showing_progress
from budwood.wording import sized


def export(
    folder: options.ModelFolder,
    out: Annotated[
        Path, Argument(metavar="DIR", help="A new or empty folder, or an earlier export.")
    ],
    task: Annotated[
        str | None, Option(metavar="NAME", help="The one expert to export. Default: all of them.")
    ] = None,
    int8: Annotated[
        bool, Option("--int8", help="Eight-bit weights: a quarter of the size, and quicker.")
    ] = False,
    backbone: options.MovedBackbone = None,
    as_json: options.Json = False,
) -> None:
    """Write the model as ONNX, with its labels and an example that needs no budwood."""
    from budwood import Model

    with showing_progress() as progress:
        Model(folder, backbone=backbone, progress=progress).export(out, task=task, int8=int8)

    from budwood.engine.export import EXAMPLE, FILES

    sizes = {name: (out / name).stat().st_size for name in FILES if (out / name).exists()}
    lines = [f"Wrote {out / name} ({sized(size)})." for name, size in sizes.items()]
    lines.append(f"Try it with: python {out / EXAMPLE} IMAGE...")
    show({"folder": str(out), "files": sizes}, lines, as_json=as_json)
