"""Images that an expert has learned come back under other labels."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from budwood.experts import rehearsal
from budwood.experts.evidence import Exam
from budwood.experts.expert import Expert
from budwood.experts.lesson import Lesson


def relabelled(
    expert: Expert, moves: Lesson, elsewhere: Container[str]
) -> tuple[Expert, Exam] | None:
    """Images of the classes `elsewhere` leave the expert. None if that empties it."""
    learned, rows = expert.learned(), moves.rows(expert.network)
    before = replace(rows, labels=[learned[digest] for digest in rows.digests])
    evidence = expert.evidence().relabelled(before, moves.labels)
    counts = {name: n for name, n in evidence.counts.items() if n and name not in elsewhere}
    if not counts:
        return None
    evidence = evidence.only(list(counts))

    # A sketch is of what most of its class's images were.
    left = Counter(before.labels)
    sketches = {
        name: sketch
        for name, sketch in expert.sketches().items()
        if 2 * left[name] < expert.record.classes[name]
    }
    if expert.record.tunable and len(counts) <= rehearsal.MOST_CLASSES:
        renewed = {name for name, n in counts.items() if 2 * moves.counts[name] > n}
        sketches |= rehearsal.sketch(moves.of_classes(renewed), expert.network.backbone)
    return expert.rebuilt(evidence, learned | dict(moves.labels), sketches), evidence.exam
