from collections.abc import Iterator
from typing import Annotated

from typer import Option

from budwood.cli import options
from budwood.cli.computing import use_threads
from budwood.cli.output import fail_on, noted, show
from budwood.cli.progress import showing_progress
from budwood.config import DEFAULT_CONFIDENCE
from budwood.results import Calibration, Promise
from budwood.wording import counted, percent


def calibrate(
    folder: options.ModelFolder,
    data: options.Data,
    precision: Annotated[
        float, Option(metavar="SHARE", help="The share of accepted answers that must be right.")
    ],
    confidence: Annotated[
        float, Option(metavar="SHARE", help="How sure it must be that the precision holds.")
    ] = DEFAULT_CONFIDENCE,
    label: Annotated[
        str | None,
        Option(metavar="CLASS", help="Promise it of this class's answers. Default: all."),
    ] = None,
    task: options.TaskToAsk = None,
    labels: options.Labels = None,
    split: options.Split = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    separator: options.Separator = None,
    images: options.Images = None,
    encoding: options.Encoding = None,
    device: options.Device = None,
    threads: options.Threads = None,
    backbone: options.MovedBackbone = None,
    as_json: options.Json = False,
) -> None:
    """Promise a precision: accept the sure answers, and leave the rest to a person.

    DATA must be labelled images that the model was not taught, drawn as later ones will be.
    """
    from budwood import Columns, Model

    use_threads(threads)
    with showing_progress() as progress:
        model = Model(folder, backbone=backbone, device=device, progress=progress)
        columns = Columns(path_column, label_column, separator, images, encoding)
        calibration = model.calibrate(
            data,
            labels,
            precision=precision,
            confidence=confidence,
            label=label,
            task=task,
            split=split,
            columns=columns,
        )
    show(calibration, _describe(calibration), as_json=as_json)
    fail_on(calibration.unreadable)


def promised(promise: Promise) -> str:
    label = "" if promise.label is None else f" '{promise.label}'"
    task = "" if promise.task is None else f" of '{promise.task}'"
    return (
        f"at least {percent(promise.precision)} of the accepted{label} answers{task} are right, "
        f"with {percent(promise.confidence)} confidence"
    )


def _describe(calibration: Calibration) -> Iterator[str]:
    saved = f" Saved revision {calibration.revision}." * calibration.saved
    if calibration.threshold is None:
        yield f"No promise: the data does not show that {promised(calibration)}.{saved}"
    else:
        yield f"Promised that {promised(calibration)}.{saved}"
        limit = "a score of at least" if calibration.measure == "score" else "an anomaly of at most"
        label = "" if calibration.label is None else f" '{calibration.label}'"
        yield (
            f"It accepts {limit} {calibration.threshold:.3f}: about {calibration.coverage:.0%} "
            f"of{label} answers, judging by {counted(calibration.images, 'image')}."
        )
    yield from noted(calibration.notes)
