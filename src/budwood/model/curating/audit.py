"""`audit`: wrong labels, then leaks between splits, then near-duplicates."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from budwood.backbones import batch_size_for
from budwood.config import FEWEST_FOR_UNKNOWN
from budwood.experts import policy
from budwood.experts.ensemble import Ensemble
from budwood.experts.expert import Expert
from budwood.experts.insight import crops, similarity
from budwood.experts.insight.label_check import held_out_logits
from budwood.experts.inspection.normality import strays_among
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.statistics import Statistics
from budwood.experts.network import Network
from budwood.model.asking.prediction import require_classes
from budwood.model.methods.base import Opened, batch_of, pixels_of, reader_of
from budwood.model.methods.experts import ensemble_of
from budwood.model.reading import Reading, in_batches, once_each
from budwood.results import Findings, Suspect
from budwood.wording import listed

SPLITS = ("train", "val", "test")
ENOUGH = 10  # images of a class, to vouch for each other
ALTERED = "a copy, perhaps turned or cropped,"


class Entry(NamedTuple):
    path: str
    label: str
    digest: bytes
    split: str | None
    thumbnail: Tensor


def audit(
    opened: Opened, reading: Reading, other_splits: Sequence[Reading], task: str | None
) -> Findings:
    require_classes(opened.manifest, task)
    ensemble = ensemble_of(opened.method, "inspect")
    entries = _entries(reading)
    if not entries:
        return Findings(reading.unreadable)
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
    places, logits = held_out_logits(rows, statistics, network.views, network.backbone.meaning)
    scored = dict(zip((rows.digests[place] for place in places), logits, strict=True))
    scored = scored if len(statistics.counts) > 1 else {}
    good = {entry.digest: entry for entry in entries if entry.label == expert.normal}
    good = good if len(good) >= FEWEST_FOR_UNKNOWN else {}
    suspects = [*_strays(good, reading, expert)]
    named = {each.path for each in suspects}
    suspects += (s for s in _wrong_labels(entries, scored, statistics) if s.path not in named)
    unjudged = [e.label for e in entries if e.digest not in scored and e.digest not in good]
    for note in _notes(unjudged, rows.labels if scored else [], statistics):
        logging.getLogger("budwood").info(note)
    judged = len(entries) - len(unjudged)

    views = similarity.content_views(network.views)
    images = dict(zip(rows.digests, similarity.points(rows, views), strict=True))
    for split in other_splits:
        if own := _entries(split):
            entries, rows = entries + own, _rows(split, network)
            images |= dict(zip(rows.digests, similarity.points(rows, views), strict=True))
    copies = _copies(entries, images, reading.source.split)
    suspects += sorted(copies, key=lambda copy: (copy.kind != "leak", -copy.score))
    unreadable = (bad for each in (reading, *other_splits) for bad in each.unreadable)
    findings = Findings([*suspects, *unreadable])
    findings.judged, findings.unjudged = judged, len(unjudged)
    return findings


def _entries(reading: Reading) -> list[Entry]:
    images, split = reading.images("Checking images"), reading.source.split
    return [
        Entry(image.name, str(image.label), image.digest, split, crops.thumbnail(pixels_of(image)))
        for image in images
    ]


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


def _notes(unjudged: list[str], judged: list[str], statistics: Statistics) -> Iterator[str]:
    if unjudged:
        why = "With one image each" if len(statistics.counts) > 1 else "With no other class"
        yield f"{why}, the labels {listed(sorted(set(unjudged)))} could not be judged."
    if few := sorted({name for name in judged if 1 < statistics.counts[name] < ENOUGH}):
        yield f"With under {ENOUGH} images each, even right labels of {listed(few)} may look wrong."


def _strays(good: dict[bytes, Entry], reading: Reading, expert: Expert) -> Iterator[Suspect]:
    """A defect hardly moves a whole image's features, so good parts are judged by their patches."""
    read = reader_of(reading, "Looking for defects")
    labels = {digest: entry.label for digest, entry in good.items()}
    strays = strays_among(Dataset(labels, read), expert.backbone)
    for digest in sorted(strays, key=lambda digest: -strays[digest]):
        path, label = good[digest][:2]
        reason = f"far from all other '{label}' images, so it may have a defect"
        yield Suspect(path, label, None, reason, "label", 1 - 1 / (2 * strays[digest]))


def _wrong_labels(
    entries: Sequence[Entry], judged: dict[bytes, Tensor], statistics: Statistics
) -> list[Suspect]:
    classes, found = list(statistics.counts), []
    targets = {name: place for place, name in enumerate(classes)}
    for path, label, digest, *_ in entries:
        if digest in judged and label in targets:
            own, target = judged[digest], targets[label]
            rival = int(own.index_fill(0, torch.tensor(target), -torch.inf).argmax())
            odds, scores = (own[rival] - own[target]).double(), own.softmax(dim=0)
            if odds.exp() > 1 / policy.CLEAR_ODDS:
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
    twins = {
        later: (earlier, 1 - distance / reach, "a near-duplicate")
        for later, earlier, distance in similarity.twins(points, own, reach)
    }
    pictures = torch.stack([entry.thumbnail for entry in entries])
    found = crops.originals(pictures[own:], points[own:], pictures[:own], points[:own])
    twins |= {own + at: (original, sure, ALTERED) for at, original, sure in found}
    for later, (earlier, score, what) in twins.items():
        entry, twin = entries[later], entries[earlier]
        reason = f"{'a copy' if entry.digest == twin.digest else what} of {twin.path}"
        if entry.label != twin.label:
            reason += f", which is labelled '{twin.label}'"
        if is_leak := later >= own:
            reason = f"in the {entry.split} split, and {reason}, in {twin.split}"
        kind = "leak" if is_leak else "duplicate"
        yield Suspect(entry.path, entry.label, None, reason, kind, score, twin.path)  # type: ignore[arg-type]
