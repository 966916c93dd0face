from budwood.cli import options
from budwood.cli.computing import use_threads
from budwood.cli.output import noted, show
from budwood.cli.progress import showing_progress
from budwood.cli.updates import describe_worse
from budwood.wording import counted


def adapt(
    folder: options.ModelFolder,
    paths: options.Paths,
    task: options.TaskToAsk = None,
    path_column: options.PathColumn = None,
    separator: options.Separator = None,
    images: options.Images = None,
    encoding: options.Encoding = None,
    device: options.Device = None,
    threads: options.Threads = None,
    backbone: options.MovedBackbone = None,
    as_json: options.Json = False,
) -> None:
    """Learn a new camera from its unlabelled images.

    The model teaches itself those that it is surest of. Where that would not help, it says why and
    stays as it is.
    """
    from budwood import Columns, Model

    use_threads(threads)
    with showing_progress() as progress:
        model = Model(folder, backbone=backbone, device=device, progress=progress)
        columns = Columns(path_column, None, separator, images, encoding)
        update = model.adapt(options.inputs(paths), task=task, columns=columns)
    lines = [
        f"'{each.expert}' taught itself {counted(each.images, 'image')} of "
        f"{counted(len(each.classes), 'class')}. {each.reason}"
        for each in update.events
    ]
    if update.saved:
        lines.append(f"Saved revision {update.revision}; `budwood undo` takes it back.")
    else:
        lines.append(f"The model is unchanged, at revision {update.revision}.")
    show(update, [*lines, *describe_worse(update), *noted(update.notes)], as_json=as_json)
