"""`suggest`, `audit` and `embed`."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Option

from budwood.cli import options
from budwood.cli.computing import use_threads
from budwood.cli.output import fail_on, show, warn
from budwood.cli.progress import showing_progress
from budwood.config import DEFAULT_SUGGESTIONS
from budwood.results import Suggestion, Suspect, Unreadable
from budwood.wording import counted

T = TypeVar("T")


def suggest(
    folder: options.ModelFolder,
    paths: options.Paths,
    count: Annotated[int, Option(min=1, metavar="N", help="Images to pick.")] = DEFAULT_SUGGESTIONS,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a .csv manifest to fill in and learn.")
    ] = None,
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
    """Pick the unlabelled images whose labels would teach the most, best first."""
    if csv is not None:
        options.check_output_file(csv, "--csv", ".csv")

    from budwood import Columns, Model

    use_threads(threads)
    with showing_progress() as progress:
        model = Model(folder, backbone=backbone, device=device, progress=progress)
        columns = Columns(path_column, None, separator, images, encoding)
        found = model.suggest(
            options.inputs(paths), count=count, task=task, csv=csv, columns=columns
        )
    picks = [each for each in found if isinstance(each, Suggestion)]
    unreadable = _show(found, lambda each: f"{each.path}: {each.label}? {each.reason}", as_json)
    if len(picks) < count:
        warn(f"Note: Picked {len(picks):,}. The others are taught already, or near-duplicates.")
    if csv is not None:
        warn(f"Wrote {csv}. Fill in its `label` column, and give it to `budwood learn`.")
    fail_on(unreadable)


def audit(
    folder: options.ModelFolder,
    data: options.Data,
    task: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The expert to judge by. Default: the one that holds the labels."
        ),
    ] = None,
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
    """List likely wrong labels, leaks between splits and near-duplicates.

    Each image is judged by a head that was made without it, so DATA may be what the model learned.
    """
    from budwood import Columns, Model

    use_threads(threads)
    with showing_progress() as progress:
        model = Model(folder, backbone=backbone, device=device, progress=progress)
        columns = Columns(path_column, label_column, separator, images, encoding)
        found = model.audit(data, labels, task=task, split=split, columns=columns)
    unreadable = _show(found, lambda each: f"{each.path}: {each.reason}", as_json)
    kinds = Counter(each.kind for each in found if isinstance(each, Suspect))
    copies = f"{counted(kinds['leak'], 'leak')} and {counted(kinds['duplicate'], 'near-duplicate')}"
    doubts = counted(kinds["label"], "doubtful label")
    if not found.judged:
        warn(f"No label could be judged. Found {copies}.")
    else:
        among = f" among the {found.judged:,} that could be judged" if found.unjudged else ""
        warn(f"Found {doubts}{among}, {copies}.")
    fail_on(unreadable)


def embed(
    folder: options.ModelFolder,
    paths: options.Paths,
    out: Annotated[Path, Option(metavar="FILE", help="The .parquet file to write.")],
    task: Annotated[
        str | None, Option(metavar="NAME", help="The expert whose adapter to use. Default: none.")
    ] = None,
    path_column: options.PathColumn = None,
    separator: options.Separator = None,
    images: options.Images = None,
    encoding: options.Encoding = None,
    device: options.Device = None,
    threads: options.Threads = None,
    backbone: options.MovedBackbone = None,
    as_json: options.Json = False,
) -> None:
    """Write each image's features to a Parquet file."""
    options.check_output_file(out, "--out", ".parquet")

    from budwood import Columns, Model

    use_threads(threads)
    with showing_progress() as progress:
        model = Model(folder, backbone=backbone, device=device, progress=progress)
        columns = Columns(path_column, None, separator, images, encoding)
        done = model.embed(options.inputs(paths), out=out, task=task, columns=columns)
    summary = f"Wrote {done.width:,} features for each of {counted(done.images, 'image')} to {out}."
    show(done, [summary], as_json=as_json)
    fail_on(done.unreadable)


def _show(
    records: Sequence[T | Unreadable], line: Callable[[T], str], as_json: bool
) -> list[Unreadable]:
    """A line for each record. Returns the unreadable ones."""
    for record in records:
        show(record, [] if isinstance(record, Unreadable) else [line(record)], as_json=as_json)
    return [record for record in records if isinstance(record, Unreadable)]
