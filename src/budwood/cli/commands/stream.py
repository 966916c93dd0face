from typing import Annotated

from typer import BadParameter, Option

from budwood.cli import options
from budwood.cli.computing import use_threads
from budwood.cli.output import show, warn
from budwood.cli.progress import showing_progress
from budwood.cli.updates import describe_update
from budwood.config import MethodName


def stream(
    folder: options.ModelFolder,
    data: options.Data,
    method: Annotated[
        MethodName | None, Option(help="A new model's method. Default: experts.")
    ] = None,
    task: options.TaskToTeach = None,
    watch: Annotated[
        bool, Option("--watch", help="Keep learning what lands in DATA's folders, until Ctrl-C.")
    ] = False,
    threshold: Annotated[
        float | None,
        Option(
            min=0,
            metavar="LAMBDA",
            help="The threshold at which dssae and dscnne grow. Default: set from the stream.",
        ),
    ] = None,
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
    as_json: options.Json = False,
) -> None:
    """Learn in one pass, growing new experts as they are needed.

    Reads DATA in its own order. If it is stopped, the same command resumes it.
    """
    if watch and split is not None:
        raise BadParameter("watch the split's own folder instead.", param_hint="--split")
    if watch and (images or labels):
        hint = "--images" if images else "--labels"
        raise BadParameter("--watch reads class folders, not a table.", param_hint=hint)

    from budwood import Columns, Model

    use_threads(threads)
    with showing_progress() as progress:
        model = Model(
            folder,
            backbone=backbone,
            image_size=image_size,
            method=method,
            device=device,
            progress=progress,
        )
        if watch:
            warn(f"Watching {data}. Press Ctrl-C to stop.")
            for update in model.watch(
                data,
                task=task,
                seed=seed,
                threshold=threshold,
                keep=keep,
                normal=normal,
                range=options.parse_range(value_range),
            ):
                progress.close()
                show(update, describe_update(update), as_json=as_json)
            return
        update = model.stream(
            data,
            labels,
            task=task,
            keep=keep,
            normal=normal,
            seed=seed,
            skip_bad=skip_bad,
            threshold=threshold,
            range=options.parse_range(value_range),
            split=split,
            columns=Columns(path_column, label_column, separator, images, encoding),
        )
    show(update, describe_update(update), as_json=as_json)
