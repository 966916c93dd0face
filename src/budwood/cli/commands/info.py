"""`info` and `history`."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Option

from budwood.cli import options
from budwood.cli.commands.calibrate import promised
from budwood.cli.output import say, say_json, show, table
from budwood.results import ExpertInfo, Info, RevisionInfo
from budwood.wording import counted, listed, sized, spanned

CLASSES_SHOWN = 50


def info(
    folder: options.ModelFolder,
    verify: Annotated[
        bool, Option("--verify", help="Check every stored file against its hash.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show a model's classes, experts, size and revisions."""
    from budwood.store import describe

    model = describe(folder, verify=verify)
    show(model, _describe(folder, model, verify), as_json=as_json)


def history(folder: options.ModelFolder, as_json: options.Json = False) -> None:
    """Show when each kept revision was saved, what it changed, and its accuracy.

    `budwood evaluate --pin` keeps a test set for this.
    """
    from budwood.store import describe

    revisions = describe(folder).revisions
    if as_json:
        for each in revisions:
            say_json(each)
    else:
        header = "Revision", "Time", "Change", "Held out", "Pinned"
        say(*table(header, map(_history_row, revisions), text_columns=3))


def _history_row(each: RevisionInfo) -> list[str]:
    time = f"{datetime.fromisoformat(each.time).astimezone():%Y-%m-%d %H:%M}" if each.time else "-"
    figures = (
        "-" if x is None else f"{x:.1%}" for x in (each.holdout_accuracy, each.pinned_accuracy)
    )
    return [str(each.revision), time, each.summary, *figures]


def _describe(folder: Path, model: Info, verified: bool) -> Iterator[str]:
    classes, experts = counted(len(model.classes), "class"), counted(len(model.experts), "expert")
    yield f"{folder}: {classes} in {experts}, at revision {model.revision}"
    yield f"Backbone: {model.backbone or 'none'}, at {model.image_size} px"
    if model.range:
        yield f"Range of deep images: {spanned(model.range)}"
    yield f"Method: {model.method}"
    if model.shared_bytes:
        yield f"Shared by the experts: {sized(model.shared_bytes)}"
    if model.finder_classes:
        yield f"Finds: {listed(model.finder_classes, CLASSES_SHOWN, quote='')}"
    if model.keep:
        kept = counted(sum(expert.kept for expert in model.experts), "picture")
        yield f"Keeps {kept}, at most {model.keep:,} a class"
    for promise in model.promises:
        state = " (not met)" if promise.threshold is None else " (stale)" * promise.stale
        yield f"Promise{state}: {promised(promise)}"
    if verified:
        yield "Every stored file matches its hash."
    if model.experts:
        header = "Expert", "Adapter", "Classes", "Images", "Adapter size", "To predict", "To learn"
        yield from ("", *table(header, map(_row, model.experts), text_columns=2), "")
    for expert in model.experts:
        names = listed(sorted(expert.classes), CLASSES_SHOWN, quote="")
        yield f"Classes of '{expert.name}': {names}"
        if expert.normal is not None:
            yield f"Normal class of '{expert.name}': {expert.normal}"
    revisions = [(str(each.revision), each.summary) for each in model.revisions]
    revisions += [(str(each.revision), f"undone: {each.summary}") for each in model.undone]
    yield from ("", *table(("Revision", "Change"), revisions, text_columns=2))


def _row(expert: ExpertInfo) -> list[str]:
    sizes = expert.adapter_bytes, expert.inference_bytes, expert.learning_bytes
    counts = f"{len(expert.classes):,}", f"{expert.images:,}"
    return [expert.name, expert.adapter, *counts, *map(sized, sizes)]
