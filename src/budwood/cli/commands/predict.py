import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Exit, Option

from budwood import atomic
from budwood.cli import options
from budwood.cli.computing import use_threads, warn_if_fast
from budwood.cli.output import fail_on, noted, say, say_json, show, warn
from budwood.cli.progress import showing_progress
from budwood.cli.spreadsheet import EDGES, VISIT_COLUMNS, rows_of, start_csv, utf8_output
from budwood.config import DEFAULT_FPS, DEFAULT_TOP, DEFAULT_UNKNOWN_RATE
from budwood.progress import silent
from budwood.results import Prediction, Unreadable, Written
from budwood.subjects.records import Visit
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
            help=f"Candidates for each image. Default: 1, or {DEFAULT_TOP} in JSON and Parquet.",
        ),
    ] = None,
    csv: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Write the answers to a .csv file, or '-' to print them as CSV."
        ),
    ] = None,
    parquet: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write the answers as Parquet parts. Run again, it resumes."),
    ] = None,
    heatmaps: Annotated[
        Path | None, Option(metavar="DIR", help="Draw why each image got its answer, into DIR.")
    ] = None,
    region: Annotated[
        list[str] | None,
        Option(metavar="L,T,R,B", help="Label this zone of each picture. May be repeated."),
    ] = None,
    motion: Annotated[
        bool, Option("--motion", help="Label whatever moves before a fixed camera.")
    ] = False,
    visits: Annotated[
        bool, Option("--visits", help="Follow subjects through a video, and give a line for each.")
    ] = False,
    fps: Annotated[
        float | None,
        Option(metavar="N", help=f"Frames to take from a second of video. Default: {DEFAULT_FPS}."),
    ] = None,
    min_score: Annotated[
        float | None,
        Option(
            metavar="S", help="The least score of a subject. Default: the cut that counts best."
        ),
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Write the pictures with their boxes into DIR.")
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
    """Label images or a video's frames, and the subjects in them.

    Searches folders recursively. An unreadable image is reported, the rest are finished, and the
    exit code is 1.
    """
    if csv is not None:
        _check_csv(csv, paths, as_json)

    from budwood import Columns
    from budwood.data import is_more_than_images
    from budwood.model.asking.compiling import quick_predictions
    from budwood.model.asking.prediction import PredictionOptions

    inputs = options.inputs(paths)
    columns = Columns(path=path_column, separator=separator, images=images, encoding=encoding)
    top = top or (DEFAULT_TOP if as_json or parquet else 1)
    asked = PredictionOptions(task, top, batch_size, fast, unknown_rate, max_anomaly)
    zones = list(map(_zone, region or ()))
    search: Any = {
        "region": zones,
        "motion": motion,
        "fps": fps,
        "min_score": min_score,
        "draw": draw,
    }
    is_asked = (
        visits or fps is not None or any(search.values()) or is_more_than_images(inputs, columns)
    )
    in_frames = is_asked or (heatmaps is None and _finds(folder, task))
    if visits and not (heatmaps is ray is None):
        raise BadParameter("it cannot go with --heatmaps or --ray.", param_hint="--visits")
    warn_if_fast(fast)
    if parquet is not None:
        if csv or heatmaps or is_asked or min_score is not None:
            raise BadParameter(
                "it takes only whole, still images, and no other output.", param_hint="--parquet"
            )
        from budwood import Model

        use_threads(threads)
        with showing_progress() as shown:
            model = Model(folder, backbone=backbone, device=device, progress=shown)
            written = model.write_predictions(
                inputs, out=parquet, **asdict(asked), columns=columns, ray=ray
            )
        show(written, [_describe(written, parquet)], as_json=as_json)
        fail_on(written.unreadable)
        return
    to_file = csv not in (None, STANDARD_OUTPUT)
    # Answers that scroll past are progress enough, and a bar would be drawn among them.
    scrolls = sys.stdout.isatty() and (as_json or not to_file)
    count, rows, unreadable, notes = 0, 0, 0, ImageNotes()
    with ExitStack() as stack:
        progress = silent if scrolls else stack.enter_context(showing_progress())
        results: Iterator[Prediction | Visit | Unreadable] | None = None
        if ray is None and heatmaps is None and not in_frames:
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
            if visits:
                results = model.visits(
                    inputs, task=task, fast=fast, unknown_rate=unknown_rate, **search
                )
            else:
                results = model.iter_predictions(
                    inputs, **asdict(asked), **search, heatmaps=heatmaps, columns=columns, ray=ray
                )
        if in_frames:
            results = _until_stopped(results, paths)
        first = list(islice(results, 1))  # A refusal comes here, before a header is printed.
        more = [
            *(VISIT_COLUMNS if visits else ("time", *EDGES) * in_frames),
            *["drawing"] * bool(draw),
        ]
        more += _more_columns(folder, heatmaps) if csv and not visits else []
        writers = _writers(csv, more, as_json, stack)
        for result in chain(first, results):
            count, rows = count + 1, rows + len([*rows_of(result)])
            for write in writers:
                write(result)
            if isinstance(result, Unreadable):
                unreadable += 1
                warn(f"Cannot read {result.path}: {result.error}")
            elif isinstance(result, Prediction):
                notes.add(result.path, result.notes)
    warn(*noted(notes))
    if to_file:
        warn(f"Wrote {counted(rows, 'row')} to {csv}.")
    elif visits and not count:
        warn("There were no visits.")
    if heatmaps is not None:
        warn(f"Wrote {counted(count - unreadable, 'heat map')} to {heatmaps}.")
    if unreadable:
        share = (
            counted(unreadable, "input")
            if is_asked
            else f"{unreadable:,} of {counted(count, 'image')}"
        )
        warn(f"Error: {share} could not be read.")
        raise Exit(1)


def _describe(written: Written, folder: Path) -> str:
    whole = f"{folder} has {counted(written.images, 'row')} in {counted(written.parts, 'part')}"
    earlier = f" An earlier run wrote {counted(written.resumed, 'row')}." * bool(written.resumed)
    return f"{whole}.{earlier}"


def _zone(text: str) -> list[float]:
    try:
        left, top, right, bottom = map(float, text.split(","))
    except ValueError:
        raise BadParameter("give four numbers, as in 0,0,640,360.", param_hint="--region") from None
    return [left, top, right, bottom]


def _finds(folder: Path, task: str | None) -> bool:
    from budwood.store import Folder

    return Folder(folder).exists() and bool(Folder(folder).current().findable(task))


def _until_stopped(results: Iterator[Any], paths: Sequence[str]) -> Iterator[Any]:
    """Ctrl-C is how a live camera ends, so what has been found is kept."""
    from budwood.data.video import is_live

    with suppress(*[KeyboardInterrupt] * any(map(is_live, paths))):
        yield from results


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
) -> list[Callable[[object], None]]:
    if csv is None:
        return [say_json if as_json else _say_answer]
    if csv == STANDARD_OUTPUT:
        return [start_csv(utf8_output(), more)]
    write_row = start_csv(stack.enter_context(atomic.output(csv)), more)
    return [write_row, say_json] if as_json else [write_row]


def _say_answer(result: object) -> None:
    if isinstance(result, Visit):
        when = f"{result.path}, {result.start:.1f} to {result.end:.1f} s"
        say(f"{when}: {'unknown, nearest ' * result.unknown}{result.label} ({result.score:.0%})")
    elif isinstance(result, Prediction):
        time, subjects = getattr(result, "time", None), getattr(result, "subjects", None)
        name = result.path if time is None else f"{result.path} at {time:.1f} s"
        said = _in_words(result) if subjects is None else counted(len(subjects), "subject")
        say(f"{name}: {said}")
        say(*(f"  {','.join(map(str, each.box))}: {_in_words(each)}" for each in subjects or ()))


def _in_words(result: Prediction) -> str:
    anomaly = "" if result.anomaly is None else f", anomaly {result.anomaly:.2f}"
    verdict = {None: "", True: ", accepted", False: ", for review"}[result.accepted]
    return f"{result.in_words()}{anomaly}{verdict}  [{result.task}]"
