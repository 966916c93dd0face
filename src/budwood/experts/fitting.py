"""Experts from statistics, in closed form: after learning, forgetting or a correction."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import replace

from torch import Tensor

from budwood.experts import policy, replay
from budwood.experts.dataset import Dataset
from budwood.experts.expert import Expert, Lazy, in_memory
from budwood.experts.extraction import rows_of
from budwood.experts.network import Network
from budwood.experts.statistics import Statistics, Validation
from budwood.experts.unknown import UnknownDetector, signals

PAGE = 8192  # entries of the index of seen images

Index = Mapping[str, Lazy[dict[bytes, str]]]


def fit(
    name: str,
    network: Network,
    statistics: Statistics,
    *,
    tunable: bool,
    index: Index,
    prototypes: Lazy[dict[str, Tensor]] | None,
) -> Expert:
    """The head and density come from all the images, and their calibration from held-out ones."""
    whole, validation, classes = statistics.whole(), statistics.validation, statistics.classes
    head, samples = whole.head(classes), validation.samples
    if samples:
        head = head.calibrated(validation.outputs, samples.targets(classes))
    held_out = signals(
        samples.features,
        validation.training.features.over(classes).means,
        validation.outputs,
        validation.density.distances(samples.routing),
    )
    summed = statistics.compact()
    return Expert(
        name=name,
        adapter=network.adapter,
        tunable=tunable,
        classes=statistics.counts,
        backbone=network.backbone,
        base=network.base if network.adapter == "mask-rkr" else None,
        weights=network.weights,
        head=head,
        density=whole.density().rounded(),
        detector=UnknownDetector.fit(whole.features.over(classes).means, held_out),
        feature_sums=in_memory(summed.features),
        routing_sums=in_memory(summed.routing),
        held_out=in_memory(statistics.held),
        prototypes=prototypes,
        index=index,
    )


def extended(index: Index, labels: Mapping[bytes, str]) -> Index:
    """Only the last page grows, so the cost does not depend on the expert's size."""
    pages = list(index.values())
    entries = list({**(pages.pop()() if pages else {}), **labels}.items())
    pages += [in_memory(dict(entries[at : at + PAGE])) for at in range(0, len(entries), PAGE)]
    return {str(number): page for number, page in enumerate(pages)}


def narrowed(expert: Expert, classes: list[str]) -> Expert:
    """Just these classes. With no sums to solve again from, each keeps its outputs."""
    if expert.can_learn:
        statistics = expert.statistics().only(classes)
        return _refitted(expert, statistics, expert.seen_images(), expert.class_prototypes())
    places, head = [list(expert.classes).index(name) for name in classes], expert.head
    return replace(
        expert,
        classes={name: expert.classes[name] for name in classes},
        head=replace(head, weights=head.weights[:, places], bias=head.bias[places]),
        detector=replace(expert.detector, directions=expert.detector.directions[places]),
    )


def relabelled(
    expert: Expert, moves: Dataset, elsewhere: Container[str]
) -> tuple[Expert, Validation] | None:
    """Seen images take new labels. Those of classes `elsewhere` leave; None if nothing is left."""
    seen, rows = expert.seen_images(), rows_of(moves, expert.network)
    before = replace(rows, labels=[seen[digest] for digest in rows.digests])
    statistics = expert.statistics().relabelled(before, moves.labels)
    counts = {name: n for name, n in statistics.counts.items() if n and name not in elsewhere}
    if not counts:
        return None
    statistics = statistics.only(list(counts))

    # A prototype is of what most of its class's images were.
    left = Counter(before.labels)
    prototypes = {
        name: prototype
        for name, prototype in expert.class_prototypes().items()
        if 2 * left[name] < expert.classes[name]
    }
    if expert.tunable and len(counts) <= policy.MOST_PROTOTYPES:
        renewed = {name for name, n in counts.items() if 2 * moves.counts[name] > n}
        prototypes |= replay.prototypes_of(moves.of_classes(renewed), expert.backbone)
    refitted = _refitted(expert, statistics, seen | dict(moves.labels), prototypes)
    return refitted, statistics.validation


def _refitted(
    expert: Expert,
    statistics: Statistics,
    seen: Mapping[bytes, str],
    prototypes: Mapping[str, Tensor],
) -> Expert:
    """Solved again after classes have gone or images have moved, under the same adapter."""
    classes = statistics.counts
    staying = {name: prototype for name, prototype in prototypes.items() if name in classes}
    return fit(
        expert.name,
        expert.network,
        statistics,
        tunable=expert.tunable,
        index=extended({}, {digest: label for digest, label in seen.items() if label in classes}),
        prototypes=in_memory(staying) if staying else None,
    )
