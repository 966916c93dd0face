from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from budwood.cli import options
from budwood.cli.computing import use_threads, warn_if_fast
from budwood.cli.output import noted, show, table, warn
from budwood.cli.progress import showing_progress
from budwood.config import DEFAULT_UNKNOWN_RATE
from budwood.results import Cut, Evaluation
from budwood.subjects.records import BoxEvaluation
from budwood.wording import counted, listed

CLASSES_SHOWN = 20


def evaluate(
    folder: options.ModelFolder,
    data: options.Data,
    task: options.TaskToAsk = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the results as one .html page.")
    ] = None,
    pin: Annotated[
        bool, Option("--pin", help="Keep these images, and score each later revision on them.")
    ] = False,
    revision: Annotated[
        int | None, Option(min=1, metavar="N", help="Ask this earlier revision.")
    ] = None,
    unknown_rate: options.UnknownRate = DEFAULT_UNKNOWN_RATE,
    max_anomaly: options.MaxAnomaly = None,
    fast: options.Fast = False,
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
    backbone: options.MovedBackbone = None,
    as_json: options.Json = False,
) -> None:
    """Measure a model's accuracy on labelled images, or its AP50 on boxes."""
    if report is not None:
        options.check_output_file(report, "--report", ".html", ".htm")

    from budwood import Columns, Model

    use_threads(threads)
    warn_if_fast(fast)
    with showing_progress() as progress:
        model = Model(folder, backbone=backbone, device=device, progress=progress)
        evaluation = model.evaluate(
            data,
            labels,
            task=task,
            fast=fast,
            unknown_rate=unknown_rate,
            max_anomaly=max_anomaly,
            skip_bad=skip_bad,
            report=report,
            pin=pin,
            revision=revision,
            split=split,
            columns=Columns(path_column, label_column, separator, images, encoding),
        )
    if report is not None:
        warn(f"Wrote the report to {report}.")
    if pin:
        warn("Pinned these images. `budwood history` shows how each later revision does on them.")
    if isinstance(evaluation, BoxEvaluation):
        show(evaluation, _describe_boxes(evaluation), as_json=as_json)
        return
    # With good parts alone, every answer is that class, and its accuracy says nothing.
    compares = not evaluation.screening or len(model.info().classes) > 1
    show(evaluation, _describe(evaluation, compares), as_json=as_json)


def _describe(evaluation: Evaluation, compares: bool) -> Iterator[str]:
    if parts := evaluation.screening:
        yield f"Defects passed as good: {parts.defects_passed:,} of {parts.defects:,}"
        yield f"Good parts stopped: {parts.good_stopped:,} of {parts.good:,}"
    if evaluation.accuracy is None:
        yield "Accuracy is unavailable: none of these classes has been learned."
    elif compares:
        split = f" of the {evaluation.split} split" if evaluation.split else ""
        yield f"Accuracy: {evaluation.accuracy:.1%} on {counted(evaluation.images, 'image')}{split}"
        yield (
            f"Averaged over classes: {evaluation.balanced_accuracy:.1%} accuracy, "
            f"{evaluation.precision:.1%} precision"
        )
        if evaluation.accuracy < 1:
            yield f"Right among the surest answers: {', '.join(_surest(evaluation.curve))}"
        if evaluation.unknown is not None:
            yield f"Marked unknown: {evaluation.unknown:.1%}"
        yield from _weakest_first(evaluation)
    if evaluation.accepted is not None:
        right = evaluation.accepted_precision
        of_which = "" if right is None else f", of which {right:.1%} are right"
        yield f"Accepted: {evaluation.accepted:.1%}{of_which}"
    if compares and (unlearned := evaluation.unlearned):
        images = counted(sum(unlearned.values()), "image")
        yield f"Left out {images} of classes never learned: {listed(unlearned, quote='')}"
        if evaluation.unlearned_unknown is not None:
            yield f"Of those, marked unknown: {evaluation.unlearned_unknown:.1%}"
    if evaluation.skipped:
        yield f"Skipped {counted(evaluation.skipped, 'file')}."
    yield from noted(evaluation.notes)


def _surest(curve: Sequence[Cut]) -> Iterator[str]:
    firsts = (next(cut for cut in curve if cut.coverage >= share) for share in (0.25, 0.5, 0.75))
    return (f"{cut.precision:.1%} of the top {cut.coverage:.0%}" for cut in dict.fromkeys(firsts))


def _weakest_first(evaluation: Evaluation) -> Iterator[str]:
    results = sorted(evaluation.per_class.items(), key=lambda item: item[1].accuracy)
    rows = [
        (
            name,
            f"{r.images:,}",
            f"{r.accuracy:.1%}",
            "-" if r.precision is None else f"{r.precision:.1%}",
        )
        for name, r in results
    ]
    yield ""
    yield from table(
        ("Class", "Images", "Accuracy", "Precision"), rows[:CLASSES_SHOWN], text_columns=1
    )
    if len(rows) > CLASSES_SHOWN:
        yield f"  The weakest of {len(rows):,} classes. --report and --json have them all."
    yield ""


def _describe_boxes(evaluation: BoxEvaluation) -> Iterator[str]:
    if evaluation.ap50 is None:
        yield "AP50 is unavailable: no box is of a class that the finder has learned."
    else:
        split = f" of the {evaluation.split} split" if evaluation.split else ""
        yield f"AP50: {evaluation.ap50:.1%} on {counted(evaluation.images, 'picture')}{split}"
    yield f"A picture's count is off by {evaluation.count_error:.1f} on average."
    rows = [
        [
            name,
            *(f"{n:,}" for n in (r.boxes, r.missed, r.false_finds)),
            f"{r.count_error:.1f}",
            f"{r.ap50:.1%}",
        ]
        for name, r in sorted(evaluation.per_class.items(), key=lambda item: item[1].ap50)
    ]
    if rows:
        header = "Class", "Boxes", "Missed", "False", "Count off by", "AP50"
        yield from ("", *table(header, rows, text_columns=1), "")
    if evaluation.unlearned:
        yield f"Left out classes never learned: {listed(evaluation.unlearned, quote='')}"
    if evaluation.skipped:
        yield f"Skipped {counted(evaluation.skipped, 'picture')}."
    yield from noted(evaluation.notes)
