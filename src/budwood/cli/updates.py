"""Says what `learn` or `stream` changed."""

from collections.abc import Iterator

from budwood.cli.output import noted
from budwood.results import Decision, Update
from budwood.wording import counted, listed

WEAKEST_SHOWN = 5


def describe_update(update: Update) -> Iterator[str]:
    changed = update.images or update.relabelled or update.events
    if changed:
        yield f"Learned {counted(update.images, 'new image')}. Saved revision {update.revision}."
    elif update.saved:
        yield f"Nothing new to learn. Saved revision {update.revision}."
    else:
        yield f"Nothing new to learn: the model is unchanged, at revision {update.revision}."
    if update.classes_added:
        added = sorted(update.classes_added)
        yield f"Added {counted(len(added), 'class')}: {listed(added, quote='')}"
    if update.relabelled:
        yield f"Corrected the label of {counted(update.relabelled, 'image')}."
    if update.already_learned:
        yield f"Passed over {counted(update.already_learned, 'image')} learned before."
    if update.skipped:
        yield f"Skipped {counted(update.skipped, 'file')}."
    for decision in update.events:
        yield from _decision(decision)
    if changed:
        yield from _holdout(update)
    yield from describe_worse(update)
    if update.saved and (update.kept or not changed):
        yield f"The model keeps {counted(update.kept, 'picture')}."
    yield from noted(update.notes)


def describe_worse(update: Update) -> Iterator[str]:
    if falls := [f"{w.label} ({w.before:.0%} to {w.after:.0%})" for w in update.worse]:
        yield f"Got worse: {listed(falls, WEAKEST_SHOWN, quote='')}. `budwood undo` takes it back."


def _decision(decision: Decision) -> Iterator[str]:
    yield (
        f"{'New expert' if decision.grew else 'Expert'} '{decision.expert}' "
        f"(adapter: {decision.adapter}) took {counted(decision.images, 'image')} "
        f"of {counted(len(decision.classes), 'class')}."
    )
    yield f"  Why: {decision.reason}"


def _holdout(update: Update) -> Iterator[str]:
    if update.holdout_accuracy is None or update.holdout_interval is None:
        yield "Held-out accuracy is unavailable."
        return
    low, high = update.holdout_interval
    yield (
        f"Held-out accuracy of '{update.expert}': {update.holdout_accuracy:.1%} "
        f"(likely {low:.0%} to {high:.0%}, from {counted(update.holdout_images, 'image')})"
    )
    by_accuracy = sorted(update.holdout_per_class.items(), key=lambda item: item[1])
    if weakest := [f"{name} ({accuracy:.0%})" for name, accuracy in by_accuracy if accuracy < 1]:
        yield f"Weakest classes: {', '.join(weakest[:WEAKEST_SHOWN])}"
