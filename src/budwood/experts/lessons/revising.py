"""Experts from statistics, in closed form: after learning, forgetting or a correction."""

import logging
from collections.abc import Container, Mapping
from dataclasses import replace

from torch import Tensor

from budwood.backbones.companion import companion_of
from budwood.errors import ModelError
from budwood.experts.expert import Expert, Lazy, in_memory
from budwood.experts.heads.solution import Solution, solve
from budwood.experts.heads.validation import Validation
from budwood.experts.inspection.normality import NO_IMAGES, inspected
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.extraction import rows_of
from budwood.experts.memory.marks import Marks
from budwood.experts.memory.rows import Rows, Status
from budwood.experts.memory.statistics import Statistics
from budwood.experts.network import Network
from budwood.experts.routing.density import Density
from budwood.experts.views import ROUTING, needs_companion
from budwood.wording import counted, listed

# An update leaves full pages as they are, so that revisions share their files.
INDEX_PAGE, ROWS_PAGE = 8192, 128

Index = Mapping[str, Lazy[dict[bytes, str]]]


def fit(
    name: str,
    network: Network,
    solution: Solution,
    *,
    tunable: bool,
    tried: int,
    index: Index,
    pictures: Mapping[str, Lazy[Tensor]],
) -> Expert:
    statistics = solution.statistics
    return Expert(
        name=name,
        adapter=network.adapter,
        tunable=tunable,
        classes=statistics.counts,
        views=list(network.views),
        companion=companion_of(network.backbone).fingerprint
        if needs_companion(network.views)
        else None,
        validated=len(solution.validation.digests),
        accuracies=[solution.validation.per_class.get(label) for label in statistics.counts],
        tried=tried,
        backbone=network.backbone,
        base=network.base if network.adapter == "mask-rkr" else None,
        weights=network.weights,
        head=solution.head,
        settings=solution.settings,
        density=Density.fit(statistics.sums(ROUTING)),
        detector=solution.detector,
        rows=_paged(statistics.rows),
        folded=in_memory(statistics.folded) if statistics.folded else None,
        index=index,
        pictures=pictures,
    )


def succeeding(
    expert: Expert,
    earlier: Expert | None,
    at_hand: Dataset,
    normal: str | None = None,
    new_marks: Marks | None = None,
) -> Expert:
    """With the parts that are made of pixels, and not of statistics, brought in step."""
    known = filter(None, [earlier.marks() if earlier and earlier.marks else None, new_marks])
    marks = Marks.following(known, expert.seen_images(), at_hand.read, at_hand.labels)
    return inspected(replace(expert, marks=in_memory(marks)), earlier, at_hand, normal)


def extended(index: Index, labels: Mapping[bytes, str]) -> Index:
    """Only the last page grows, so the cost does not depend on the expert's size."""
    pages = list(index.values())
    entries = list({**(pages.pop()() if pages else {}), **labels}.items())
    for start in range(0, len(entries), INDEX_PAGE):
        pages.append(in_memory(dict(entries[start : start + INDEX_PAGE])))
    return {str(number): page for number, page in enumerate(pages)}


def narrowed(expert: Expert, classes: list[str]) -> Expert:
    """Just these classes. With no sums to solve again from, each keeps its outputs."""
    if expert.can_learn:
        statistics = expert.statistics()
        if summed := [name for name in statistics.folded_counts() if name not in classes]:
            logging.getLogger("budwood").warning(
                f"Images of {listed(summed)} are folded into sums that all classes of "
                f"'{expert.name}' share, so the others may be less accurate than if it had never "
                "been learned. `undo`, or learning them again with --refit, avoids that."
            )
        return refitted(expert, statistics.only(set(classes)), expert.seen_images())[0]
    places = [list(expert.classes).index(name) for name in classes]
    inspector = expert.inspector if expert.normal in classes else None
    return replace(
        expert,
        normal=expert.normal if inspector else None,
        inspector=inspector and inspector.narrowed(places),
        classes={name: expert.classes[name] for name in classes},
        accuracies=[expert.accuracies[place] for place in places if expert.accuracies],
        head=expert.head.narrowed(places),
        settings=expert.settings and expert.settings.narrowed(places),
        detector=expert.detector.narrowed(places),
    )


def relabelled(
    expert: Expert, moves: Dataset, elsewhere: Container[str]
) -> tuple[Expert, Validation] | None:
    """Seen images take new labels. Those of classes `elsewhere` leave; None if nothing is left."""
    seen = expert.seen_images()
    rows = rows_of(moves, expert.network).relabelled(seen)
    if expert.weights:  # Of a folded image there is no telling whether it was trained on.
        rows = rows.marked(Status.TRAINED, moves.labels)
    statistics = expert.statistics().relabelled(rows, moves.labels)
    if not (staying := {name for name in statistics.counts if name not in elsewhere}):
        return None
    return refitted(expert, statistics.only(staying), seen | dict(moves.labels), moves)


def merged(expert: Expert, old: str, new: str) -> Expert:
    statistics = expert.statistics().merged(old, new)
    seen = {d: new if label == old else label for d, label in expert.seen_images().items()}
    return refitted(expert, statistics, seen)[0]


def joined(expert: Expert, other: Expert) -> Expert:
    """As if it had been taught the other's images too. One that both know counts once."""
    ours, theirs, guesses = expert.seen_images(), other.seen_images(), other.guessed_images()
    own = expert.statistics().less_rows(expert.guessed_images().keys() & theirs.keys())
    statistics = other.statistics().less_rows(guesses.keys() & {*ours, *own.rows.digests})
    refusal = f"The task cannot join '{expert.name}'"
    if expert.network.key != other.network.key:
        raise ModelError(
            f"{refusal}, as their features differ: one has an adapter that the other lacks. "
            "Tasks that are to be joined are taught with --adapter head."
        )
    if expert.normal is not None or other.normal is not None:
        raise ModelError(f"{refusal}, as good parts are learned from their pictures alone.")
    common = ours.keys() & theirs.keys()
    if disputed := [digest for digest in common if ours[digest] != theirs[digest]]:
        labels = sorted({f"'{ours[digest]}' and '{theirs[digest]}'" for digest in disputed})
        raise ModelError(
            f"{refusal}, as the two give {counted(len(disputed), 'image')} different labels: "
            f"{listed(labels, quote='')}. Rename or correct them first."
        )
    repeated, _ = statistics.rows.split(common)
    if len(repeated) < len(common):
        raise ModelError(f"{refusal}: both know some images, which are folded into its sums.")
    if not (statistics := statistics.without(repeated)).counts:
        return expert
    views = [view for view in expert.views if view in other.views]
    if lost := [view for view in expert.views if view not in views]:
        logging.getLogger("budwood").warning(
            f"The task was made by an earlier release, so '{expert.name}' has had to give up the "
            f"views {listed(lost)}, and may be less accurate. To keep them, `undo`, and have the "
            "task made again with --refit."
        )
    both = replace(
        expert,
        views=views,
        pictures={**other.pictures, **expert.pictures},
        marks=in_memory(Marks.joined([e.marks() for e in (expert, other) if e.marks])),
    )
    return refitted(both, own.in_views(views) + statistics.in_views(views), theirs | ours)[0]


def withdrawn(expert: Expert, images: Dataset) -> Expert | None:
    """Without these seen images; None if nothing is left. Only folded ones are read again."""
    seen, statistics = expert.seen_images(), expert.statistics()
    rows, _ = statistics.rows.split(images.labels)
    if folded := images.only(images.labels.keys() - set(rows.digests)):
        rows = Rows.joined([rows, rows_of(folded, expert.network).relabelled(seen)])
    if not (statistics := statistics.without(rows)).counts:
        return None
    staying = {digest: label for digest, label in seen.items() if digest not in images.labels}
    return refitted(expert, statistics, staying)[0]


def refitted(
    expert: Expert, statistics: Statistics, seen: Mapping[bytes, str], at_hand: Dataset = NO_IMAGES
) -> tuple[Expert, Validation]:
    """Solved again under the same adapter, after classes or images have gone or moved."""
    seen = {digest: label for digest, label in seen.items() if label in statistics.counts}
    if unseen := sorted(statistics.counts.keys() - statistics.final_counts().keys()):
        logging.getLogger("budwood").warning(
            f"No image of {listed(unseen)} is left that has been run under the adapter of "
            f"'{expert.name}', so its answers will suffer until you teach it one, or --refit."
        )
    solution = solve(statistics, expert.views, expert.backbone.meaning)
    return resolved(expert, solution, seen, at_hand), solution.validation


def resolved(
    expert: Expert, solution: Solution, seen: Mapping[bytes, str], at_hand: Dataset
) -> Expert:
    """The expert of this solution, under the same adapter, which has seen just these images."""
    staying = {digest.hex() for digest in seen} if expert.pictures else set()
    solved = fit(
        expert.name,
        expert.network,
        solution,
        tunable=expert.tunable,
        tried=min(expert.tried, len(seen)),
        index=extended({}, seen),
        pictures={key: picture for key, picture in expert.pictures.items() if key in staying},
    )
    return succeeding(solved, expert, at_hand)


def _paged(rows: Rows) -> dict[str, Lazy[Rows]]:
    def page(start: int) -> Lazy[Rows]:
        return lambda: rows[range(start, min(start + ROWS_PAGE, len(rows)))]

    starts = range(0, max(1, len(rows)), ROWS_PAGE)
    return {str(number): page(start) for number, start in enumerate(starts)}
