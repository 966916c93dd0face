"""From what a method did to what the user is told."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from budwood.experts import policy
from budwood.experts.inspection.normality import strays
from budwood.experts.lessons.outcome import Outcome
from budwood.model.asking.prediction import unknown_notes
from budwood.model.learning.spelling import misspelling_notes
from budwood.model.methods.base import Method
from budwood.model.methods.experts import ensemble_of
from budwood.model.transaction import Transaction
from budwood.results import Update, Worse
from budwood.store import Contents, Manifest
from budwood.store.promises import Promises
from budwood.wording import SHOWN, STALE, counted, listed, spanned

CLASSES_IN_A_SUMMARY = 5

Names = Callable[[set[bytes]], Iterable[str]]  # of those of some images that are at hand


def summarise(verb: str, outcome: Outcome) -> str:
    moved = f", relabelled {outcome.relabelled:,}" if outcome.relabelled else ""
    classes = dict.fromkeys(name for decision in outcome.decisions for name in decision.classes)
    named = f": {listed(classes, CLASSES_IN_A_SUMMARY)}" if classes else ""
    return f"{verb} {counted(outcome.images, 'image')}{moved}{named}"


def report(
    transaction: Transaction, task: str | None, outcome: Outcome, skipped: int, notes: Iterable[str]
) -> Update:
    before, after = transaction.basis, transaction.saved
    names = [expert.name for expert in after.contents.experts]
    taken: Counter[str] = Counter()
    for decision in outcome.decisions:
        taken[decision.expert] += decision.images
    only = names[0] if len(names) == 1 else task
    expert = taken.most_common(1)[0][0] if taken else only
    last = {decision.expert: decision for decision in outcome.decisions}.get(expert or "")
    earlier = before.value_range if before.revision else None
    if after.value_range and after.value_range != earlier:
        scale = f"The model scales images of more than 8 bits from {spanned(after.value_range)}."
        if earlier:
            scale += f" Those that it learned from {spanned(earlier)} now look different to it."
            scale += " Teach them again, best with --refit."
        notes = [*notes, scale]
    if after is not before:
        notes = [*notes, *filter(None, outcome.notes.values()), *unknown_notes(after, taken)]
        notes += _warnings(before.contents, after.contents)
        notes += misspelling_notes(before.contents.classes(), _added(before, after, None))
        inspecting = [each.name for each in after.contents.experts if each.normal is not None]
        if last and last.holdout_accuracy is not None and expert in inspecting:
            notes.append("Held-out accuracy leaves out the search for defects. `evaluate` has it.")
        if any(promise.stale for promise in Promises(after)):
            notes.append(STALE)
    return Update(
        revision=after.revision,
        expert=expert,
        grew=not {record.name for record in before.contents.experts}.issuperset(names),
        images=outcome.images,
        already_learned=outcome.already_learned,
        relabelled=outcome.relabelled,
        classes_added=_added(before, after, task),
        skipped=skipped,
        holdout_accuracy=last.holdout_accuracy if last else None,
        holdout_per_class=outcome.per_class.get(expert or "", {}),
        events=outcome.decisions,
        notes=list(notes),
        holdout_images=last.holdout_images if last else 0,
        holdout_interval=last.holdout_interval if last else None,
        kept=sum(len(each.pictures()) for each in after.contents.experts),
        saved=after is not before,
        worse=sorted(_worse(before, after), key=lambda each: each.after - each.before),
    )


def stray_notes(method: Method, names_of: Names) -> Iterator[str]:
    experts = ensemble_of(method, "inspect").experts if method.has_tasks else {}
    for expert in experts.values():
        if aside := set(strays(expert)):
            names = list(names_of(aside))
            earlier = counted(len(aside) - len(names), "earlier image")
            parts = [listed(names)] * bool(names) + [earlier] * (len(aside) > len(names))
            yield (
                f"Set aside {' and '.join(parts)}: far from all other '{expert.normal}' images, so "
                "their like stays unknown. If they are good, teach more like them."
            )


def lookalike_notes(outcome: Outcome, names_of: Names) -> Iterator[str]:
    for (label, other), count in Counter(outcome.lookalikes.values()).most_common(SHOWN):
        digests = {digest for digest, pair in outcome.lookalikes.items() if pair == (label, other)}
        names = listed(names_of(digests), 3)
        yield (
            f"The model took {counted(count, 'image')} labelled '{label}' for '{other}'"
            f"{f': {names}' * bool(names)}. If it was right, learn them again under that label."
        )


def _worse(before: Manifest, after: Manifest) -> Iterator[Worse]:
    """One held-out image is no sign, since which are held out together changes with each lesson."""
    old, new = ((each.pinned and each.pinned.per_class) or {} for each in (before, after))
    pinned = [label for label in old if label in new]
    falls = [Worse(label, old[label], new[label]) for label in pinned]
    earlier, later = before.contents.accuracies(), after.contents.accuracies()
    for expert in before.contents.experts:
        for label, images in expert.classes.items():
            if label not in pinned and (key := (expert.name, label)) in earlier and key in later:
                judged = min(images, max(1, expert.validated // len(expert.classes)))
                if judged * (earlier[key] - later[key]) > 1.5:
                    falls.append(Worse(label, earlier[key], later[key]))
    return (each for each in falls if each.before - each.after >= policy.WORSE)


def _added(before: Manifest, after: Manifest, task: str | None) -> list[str]:
    known = set(before.contents.classes(task))
    return [name for name in after.contents.classes(task) if name not in known]


def _warnings(before: Contents, after: Contents) -> Iterator[str]:
    if classes := sorted({*before.classes()} - {*after.classes()}):
        yield f"Relabelling emptied and removed these classes: {listed(classes)}."
    if tasks := sorted({e.name for e in before.experts} - {e.name for e in after.experts}):
        yield f"Relabelling emptied and removed these tasks: {listed(tasks)}."
    normals = {expert.name: expert.normal for expert in before.experts}
    for expert in after.experts:
        if expert.normal not in (None, normals.get(expert.name)):
            yield f"'{expert.name}' now marks as unknown what is unlike '{expert.normal}'."
    if len(after.classes()) == 1 and after.experts[0].normal is None:
        yield "The model knows one class, so it has nothing to compare it with yet."
