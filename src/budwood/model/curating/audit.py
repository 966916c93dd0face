"""`audit`: wrong labels, then leaks between splits, then near-duplicates."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from budwood.backbones import batch_size_for
from budwood.experts.ensemble import Ensemble
from budwood.experts.expert import Expert
from budwood.experts.insight import similarity
from budwood.experts.insight.label_check import held_out_logits
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.statistics import Statistics
from budwood.experts.network import Network
from budwood.model.asking.prediction import require_classes
from budwood.model.methods.base import Opened, batch_of
from budwood.model.reading import Reading, in_batches, once_each
from budwood.results import Suspect, Unreadable
from budwood.wording import listed

SPLITS = ("train", "val", "test")
# A label is suspect while it is less than this many times as likely as the best other one.
CLEAR = 2.0
ENOUGH = 10  # images of a class, to vouch for each other


class Entry(NamedTuple):
    path: str
    label: str
    digest: bytes
    split: str | None


def audit(
    opened: Opened, reading: Reading, other_splits: Sequence[Reading], task: str | None
) -> list[Suspect | Unreadable]:
    require_classes(opened.manifest, task)
    ensemble = opened.method.stored_ensemble("inspect").ensemble
    entries = _entries(reading)
    if not entries:
        return list(reading.unreadable)
    expert = _expert_for(ensemble, entries, task)
    learned = expert.seen_images()
    # An adapter that was trained on these labels would vouch for them.
    is_partial = bool(expert.weights) and any(entry.digest in learned for entry in entries)
    network = Network(ensemble.backbone, expert.network.views) if is_partial else expert.network

    rows = _rows(reading, network)
    statistics = Statistics.of(rows)
    if expert.can_learn and not is_partial:
        known, _ = rows.split(learned.keys())
        rest = expert.statistics().without(known.relabelled(learned))
        statistics = rest + statistics if rest.counts else statistics
    suspects = _wrong_labels(entries, rows, statistics, network.views)

    views = similarity.content_views(network.views)
    images = dict(zip(rows.digests, similarity.points(rows, views), strict=True))
    for split in other_splits:
        if own := _entries(split):
            entries, rows = entries + own, _rows(split, network)
            images |= dict(zip(rows.digests, similarity.points(rows, views), strict=True))
    copies = _copies(entries, images, reading.source.split)
    suspects += sorted(copies, key=lambda copy: (copy.kind != "leak", -copy.score))
    return [*suspects, *(bad for each in (reading, *other_splits) for bad in each.unreadable)]


def _entries(reading: Reading) -> list[Entry]:
    images, split = reading.images("Checking images"), reading.source.split
    return [Entry(image.name, str(image.label), image.digest, split) for image in images]


def _expert_for(ensemble: Ensemble, entries: Sequence[Entry], task: str | None) -> Expert:
    """The one that holds the most of these labels. It learns any others from the data."""
    counts = Counter(entry.label for entry in entries)
    experts = (expert for name, expert in ensemble.experts.items() if task in (None, name))
    return max(experts, key=lambda expert: sum(counts[label] for label in expert.classes))


def _rows(reading: Reading, network: Network) -> Rows:
    parts, images = [], once_each(reading.images("Comparing images"))
    for batch in in_batches(images, batch_size_for(network.backbone)):
        features = network.embed(batch_of(batch))
        unchanged = {view: torch.zeros_like(rows) for view, rows in features.items()}
        parts.append(Rows.of({i.digest: str(i.label) for i in batch}, features, unchanged))
    return Rows.joined(parts)


def _wrong_labels(
    entries: Sequence[Entry], rows: Rows, statistics: Statistics, views: Sequence[str]
) -> list[Suspect]:
    places, logits = held_out_logits(rows, statistics, views)
    judged = dict(zip((rows.digests[place] for place in places), logits, strict=True))
    if alone := sorted({entry.label for entry in entries if entry.digest not in judged}):
        logging.getLogger("budwood").info(
            f"With one image each, the labels {listed(alone)} could not be judged."
        )
    if few := sorted({name for name in rows.labels if 1 < statistics.counts[name] < ENOUGH}):
        logging.getLogger("budwood").info(
            f"With under {ENOUGH} images each, even right labels of {listed(few)} may look wrong."
        )
    classes, found = list(statistics.counts), []
    targets = {name: place for place, name in enumerate(classes)}
    for path, label, digest, _ in entries:
        if digest in judged and label in targets and len(classes) > 1:
            own, target = judged[digest], targets[label]
            rival = int(own.index_fill(0, torch.tensor(target), -torch.inf).argmax())
            odds, scores = (own[rival] - own[target]).double(), own.softmax(dim=0)
            if odds.exp() > 1 / CLEAR:
                reason = (
                    f"the other images give '{classes[rival]}' {scores[rival]:.0%}, "
                    f"and '{label}' {scores[target]:.0%}"
                )
                score = float(odds.sigmoid())
                found.append((odds, Suspect(path, label, classes[rival], reason, "label", score)))
    return [suspect for _, suspect in sorted(found, key=lambda pair: -pair[0])]


def _copies(
    entries: Sequence[Entry], images: dict[bytes, Tensor], audited: str | None
) -> Iterator[Suspect]:
    """Of two twins, the later is named. Those within another split are not this audit's."""
    reach = max(similarity.duplicate_reach(torch.stack(list(images.values()))), 1e-5)
    points = torch.stack([images[entry.digest] for entry in entries])
    own = sum(entry.split == audited for entry in entries)
    for later, earlier, distance in similarity.twins(points, own, reach):
        entry, twin = entries[later], entries[earlier]
        reason = f"{'a copy' if entry.digest == twin.digest else 'a near-duplicate'} of {twin.path}"
        if entry.label != twin.label:
            reason += f", which is labelled '{twin.label}'"
        if is_leak := later >= own:
            reason = f"in the {entry.split} split, and {reason}, in {twin.split}"
        kind, score = "leak" if is_leak else "duplicate", 1 - distance / reach
        yield Suspect(entry.path, entry.label, None, reason, kind, score, twin.path)  # type: ignore[arg-type]
