"""Whether images of new classes join the nearest expert, or are a domain that gets its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from budwood.backbones import batch_size_for
from budwood.experts import policy
from budwood.experts.dataset import Dataset
from budwood.experts.expert import Expert
from budwood.experts.extraction import Extractor
from budwood.experts.network import Network
from budwood.experts.novelty import are_different_domains, novelty


class Verdict(NamedTuple):
    host: Expert | None  # None: grow
    reason: str


def place(
    dataset: Dataset, experts: Sequence[Expert], extractor: Extractor, in_order: bool
) -> Verdict:
    """`in_order` is for a stream, whose domains may well arrive one class at a time."""
    if not experts:
        return Verdict(None, "The model had no expert to take them.")
    host = nearest(dataset, experts)
    if not host.backbone.layers("later"):
        return Verdict(host, "A backbone that takes no adapter gains nothing from another expert.")
    is_lone = len(dataset.counts) == 1
    if not _can_be_judged(dataset) or (is_lone and not (in_order and len(host.classes) > 1)):
        return Verdict(host, "Too few images or classes to tell a new domain, so the nearest one.")
    hosted = extractor.statistics(dataset, host.network).validation
    own = host.statistics().validation
    if not own.samples:
        return Verdict(host, "No held-out images to tell a new domain by, so the nearest one.")

    distance = novelty(hosted, own)
    measure = f"novelty {distance:.2f} against '{host.name}'"
    if not are_different_domains(hosted, own):
        return Verdict(host, f"A known domain: {measure}.")
    if distance >= policy.ALIEN or hosted.accuracy is None:
        return Verdict(None, f"A new domain: {measure}.")
    served = f"whose features get {hosted.accuracy:.0%} of these held-out images right"
    if hosted.accuracy >= policy.WELL_SERVED:
        return Verdict(host, f"Served well: {measure}, {served}.")
    return Verdict(None, f"A new domain: {measure}, {served}.")


@torch.no_grad()
def nearest(dataset: Dataset, experts: Sequence[Expert]) -> Expert:
    if len(experts) == 1:
        return experts[0]
    backbone = experts[0].backbone
    batches = dataset.sample(policy.IMAGES_TO_FIND_NEAREST).batches(batch_size_for(backbone))
    routing = torch.cat([backbone.summary(backbone.shared(x)).cpu() for _, x in batches])
    return min(experts, key=lambda e: float(e.density.negative_log_likelihood(routing).median()))


def domains(dataset: Dataset, plain: Network, extractor: Extractor) -> list[Dataset]:
    """A chunk of a stream, sorted into datasets of one domain each."""
    pieces = list(_pieces(dataset))
    if len(pieces) == 1 or not plain.backbone.layers("later"):
        return [dataset]
    runs = _runs(pieces, plain, extractor)
    groups, latest = [runs[0]], 0
    for run in runs[1:]:
        own = extractor.statistics(run, plain).validation
        others = [extractor.statistics(group, plain).validation for group in groups]
        # A stream mostly stays in its domain, though a broad one may look nearer.
        if are_different_domains(own, others[latest]):
            alike = [i for i, other in enumerate(others) if not are_different_domains(own, other)]
            latest = min(alike, key=lambda i: novelty(own, others[i]), default=len(groups))
        if latest == len(groups):
            groups.append(run)
        else:
            groups[latest] = extractor.joined(groups[latest], run)
    return groups


def _runs(pieces: Sequence[Dataset], plain: Network, extractor: Extractor) -> list[Dataset]:
    """A lone class shows its domain badly, so it takes in the next, unless that is alien."""
    runs = [pieces[0]]
    for piece in pieces[1:]:
        pair = [extractor.statistics(each, plain).validation for each in (runs[-1], piece)]
        if len(runs[-1].counts) == 1 and not are_different_domains(*pair):
            runs[-1] = extractor.joined(runs[-1], piece)
        else:
            runs.append(piece)
    return runs


def _pieces(dataset: Dataset) -> Iterator[Dataset]:
    """Cut the images, in their order, wherever no class goes on."""
    digests, labels = list(dataset.labels), list(dataset.labels.values())
    last_seen = {label: position for position, label in enumerate(labels)}
    start = reach = 0
    for position, label in enumerate(labels):
        reach = max(reach, last_seen[label])
        if position == reach:
            piece = dataset.only(digests[start : reach + 1])
            rest = dataset.only(digests[reach + 1 :])
            if not rest or (_can_be_judged(piece) and _can_be_judged(rest)):
                yield piece
                start = reach + 1


def _can_be_judged(dataset: Dataset) -> bool:
    return len(dataset) >= policy.FEWEST_TO_GROW and max(dataset.counts.values()) >= 2
