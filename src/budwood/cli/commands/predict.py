import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Exit, Option

from budwood import atomic
from budwood.cli import options
from budwood.cli.computing import use_threads, warn_if_fast
from budwood.cli.output import noted, say, say_json, warn
from budwood.cli.progress import showing_progress
from budwood.cli.spreadsheet import start_csv, utf8_output
from budwood.config import DEFAULT_TOP, DEFAULT_UNKNOWN_RATE
from budwood.progress import silent
from budwood.results import Prediction, Unreadable
from budwood.wording import ImageNotes, counted

STANDARD_OUTPUT = Path("-")


def predict(
    folder: options.ModelFolder,
    paths: options.Paths,
    task: options.TaskToAsk = None,
    top: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help=f"Candidates to show for each image. Default: 1, or {DEFAULT_TOP} with --json.",
        ),
    ] = None,
    csv: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Write the answers to a .csv file, or '-' to print them as CSV."
        ),
    ] = None,
    heatmaps: Annotated[
        Path | None, Option(metavar="DIR", help="Draw why each image got its answer, into DIR.")
    ] = None,
    unknown_rate: options.UnknownRate = DEFAULT_UNKNOWN_RATE,
    max_anomaly: options.MaxAnomaly = None,
    batch_size: Annotated[
        int | None, Option(min=1, metavar="N", help="Images to compute at a time.")
    ] = None,
    fast: options.Fast = False,
    path_column: options.PathColumn = None,
    separator: options.Separator = None,
    images: options.Images = None,
    encoding: options.Encoding = None,
    device: options.Device = None,
    threads: options.Threads = None,
    ray: options.Ray = None,
    backbone: options.MovedBackbone = None,
    as_json: options.Json = False,
) -> None:
    """Label images, one line each.

    Searches folders recursively. An unreadable image is reported, the rest are finished, and the
    exit code is 1.
    """
    if csv is not None:
        _check_csv(csv, paths, as_json)

    from budwood import Columns
    from budwood.model.asking.compiling import quick_predictions
    from budwood.model.asking.prediction import PredictionOptions

    inputs = options.inputs(paths)
    columns = Columns(path=path_column, separator=separator, images=images, encoding=encoding)
    top = top or (DEFAULT_TOP if as_json else 1)
    asked = PredictionOptions(task, top, batch_size, fast, unknown_rate, max_anomaly)
    warn_if_fast(fast)
    to_file = csv not in (None, STANDARD_OUTPUT)
    # Answers that scroll past are progress enough, and a bar would be drawn among them.
    scrolls = sys.stdout.isatty() and (as_json or not to_file)
    count, unreadable, notes = 0, 0, ImageNotes()
    with ExitStack() as stack:
        progress = silent if scrolls else stack.enter_context(showing_progress())
        results = None
        if ray is None and heatmaps is None:
            results = quick_predictions(
                folder,
                inputs,
                asked,
                columns,
                backbone=backbone,
                device=device,
                threads=threads,
                progress=progress,
            )
        if results is None:
            from budwood import Model

            use_threads(threads)
            model = Model(folder, backbone=backbone, device=device, progress=progress)
            results = model.iter_predictions(
                inputs, **asdict(asked), heatmaps=heatmaps, columns=columns, ray=ray
            )
        first = list(islice(results, 1))  # A refusal comes here, before a header is printed.
        writers = _writers(csv, _more_columns(folder, heatmaps) if csv else [], as_json, stack)
        for result in chain(first, results):
            count += 1
            for write in writers:
                write(result)
            if isinstance(result, Unreadable):
                unreadable += 1
                warn(f"Cannot read {result.path}: {result.error}")
            else:
                notes.add(result.path, result.notes)
    warn(*noted(notes))
    if to_file:
        warn(f"Wrote {counted(count, 'row')} to {csv}.")
    if heatmaps is not None:
        warn(f"Wrote {counted(count - unreadable, 'heat map')} to {heatmaps}.")
    if unreadable:
        warn(f"Error: {unreadable:,} of {counted(count, 'image')} could not be read.")
        raise Exit(1)


def _check_csv(csv: Path, paths: Sequence[str], as_json: bool) -> None:
    if csv == STANDARD_OUTPUT:
        if as_json:
            raise BadParameter("--json has standard output, so name a file.", param_hint="--csv")
        return
    if csv.exists() and any(Path(path).exists() and csv.samefile(path) for path in paths):
        raise BadParameter(f"{str(csv)!r} is one of the inputs.", param_hint="--csv")
    options.check_output_file(csv, "--csv", ".csv")


def _more_columns(folder: Path, heatmaps: Path | None) -> list[str]:
    """Only those that this model can fill."""
    from budwood.store import Folder

    manifest = Folder(folder).current()
    return [
        *["anomaly"] * any(expert.normal is not None for expert in manifest.contents.experts),
        *["accepted", "stale"] * bool(manifest.promises),
        *["heatmap"] * (heatmaps is not None),
    ]


def _writers(
    csv: Path | None, more: Sequence[str], as_json: bool, stack: ExitStack
) -> list[Callable[[Prediction | Unreadable], None]]:
    if csv is None:
        return [say_json if as_json else _say_answer]
    if csv == STANDARD_OUTPUT:
        return [start_csv(utf8_output(), more)]
    write_row = start_csv(stack.enter_context(atomic.output(csv)), more)
    return [write_row, say_json] if as_json else [write_row]


def _say_answer(result: Prediction | Unreadable) -> None:
    if isinstance(result, Prediction):
        anomaly = "" if result.anomaly is None else f", anomaly {result.anomaly:.2f}"
        verdict = {None: "", True: ", accepted", False: ", for review"}[result.accepted]
        say(f"{result.path}: {result.in_words()}{anomaly}{verdict}  [{result.task}]")
