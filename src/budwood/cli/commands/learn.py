from typing import Annotated

from typer import Option

from budwood.cli import options
from budwood.cli.computing import use_threads
from budwood.cli.output import show
from budwood.cli.progress import showing_progress
from budwood.cli.updates import describe_update
from budwood.config import AdapterName


def learn(
    folder: options.ModelFolder,
    data: options.Data,
    task: options.TaskToTeach = None,
    adapter: Annotated[
        AdapterName | None,
        Option(help="A new expert's adapter. Default: sign-rkr where it helps, otherwise head."),
    ] = None,
    rank: Annotated[
        int | None, Option(min=1, metavar="K", help="The rank of a low-rank adapter.")
    ] = None,
    epochs: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Passes that train the adapter. Default: scaled to DATA."),
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="Rebuild the expert from these images alone.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Go on even if an expert loses most of what it knows.")
    ] = False,
    keep: options.Keep = None,
    normal: options.Normal = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    value_range: options.ValueRange = None,
    seed: options.Seed = 0,
    skip_bad: options.SkipBad = False,
    labels: options.Labels = None,
    split: options.Split = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    separator: options.Separator = None,
    images: options.Images = None,
    encoding: options.Encoding = None,
    device: options.Device = None,
    threads: options.Threads = None,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Teach a model new images, classes or a whole new task.

    Makes MODEL if it does not exist. The images it learned before are not needed.
    """
    from budwood import Columns, Model

    use_threads(threads)
    with showing_progress() as progress:
        model = Model(
            folder, backbone=backbone, image_size=image_size, device=device, progress=progress
        )
        update = model.learn(
            data,
            labels,
            task=task,
            adapter=adapter,
            rank=rank,
            epochs=epochs,
            keep=keep,
            normal=normal,
            seed=seed,
            skip_bad=skip_bad,
            refit=refit,
            force=force,
            range=options.parse_range(value_range),
            split=split,
            columns=Columns(path_column, label_column, separator, images, encoding),
            ray=ray,
        )
    show(update, describe_update(update), as_json=as_json)
