"""From what a method did to what the user is told."""

from collections import Counter
from collections.abc import Iterable

from budwood.learners.answers import Outcome
from budwood.model.draft import Draft
from budwood.results import Update
from budwood.store import Manifest
from budwood.wording import counted


def classes_of(manifest: Manifest, task: str | None = None) -> list[str]:
    experts = (expert for expert in manifest.contents.experts if task in (None, expert.name))
    return list(dict.fromkeys(name for expert in experts for name in expert.classes))


def summarise(verb: str, outcome: Outcome) -> str:
    moved = f", relabelled {outcome.relabelled:,}" if outcome.relabelled else ""
    return f"{verb} {counted(outcome.images, 'image')}{moved}"


def report(
    draft: Draft, task: str | None, outcome: Outcome, skipped: int, notes: Iterable[str]
) -> Update:
    before, after = draft.basis, draft.saved
    names = [expert.name for expert in after.contents.experts]
    taken: Counter[str] = Counter()
    for decision in outcome.decisions:
        taken[decision.expert] += decision.images
    only = names[0] if len(names) == 1 else task
    expert = taken.most_common(1)[0][0] if taken else only
    accuracies = {decision.expert: decision.holdout_accuracy for decision in outcome.decisions}
    known = set(classes_of(before, task))
    if after is not before and len(classes_of(after)) == 1:
        notes = [*notes, "The model knows one class, so it has nothing to compare it with yet."]
    return Update(
        revision=after.revision,
        expert=expert,
        grew=not {record.name for record in before.contents.experts}.issuperset(names),
        images=outcome.images,
        already_learned=outcome.already_learned,
        relabelled=outcome.relabelled,
        classes_added=[name for name in classes_of(after, task) if name not in known],
        skipped=skipped,
        holdout_accuracy=accuracies.get(expert or ""),
        holdout_per_class=outcome.per_class.get(expert or "", {}),
        events=outcome.decisions,
        notes=list(notes),
    )
