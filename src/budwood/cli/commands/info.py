from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from budwood.cli import options
from budwood.cli.commands.calibrate import promised
from budwood.cli.output import show, table
from budwood.results import ExpertInfo, Info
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


def _describe(folder: Path, model: Info, verified: bool) -> Iterator[str]:
    classes, experts = counted(len(model.classes), "class"), counted(len(model.experts), "expert")
    yield f"{folder}: {classes} in {experts}, at revision {model.revision}"
    yield f"Backbone: {model.backbone or 'none'}, at {model.image_size} px"
    if model.range:
        yield f"Range of deep images: {spanned(model.range)}"
    yield f"Method: {model.method}"
    if model.shared_bytes:
        yield f"Shared by the experts: {sized(model.shared_bytes)}"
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
