"""The images that an expert has learned: pages of hashes and labels. Only the last page grows."""

from collections.abc import Mapping, Sequence

import torch

from budwood.experts.digests import digests_from, digests_tensor
from budwood.store import TensorFile

PAGE = 8192


def read(pages: Sequence[TensorFile], classes: Sequence[str]) -> dict[bytes, str]:
    """Each image's label. A later entry corrects an earlier one."""
    labels: dict[bytes, str] = {}
    for page in pages:
        tensors = page.load()
        names = (classes[target] for target in tensors["targets"].tolist())
        labels.update(zip(digests_from(tensors["digests"]), names, strict=True))
    return labels


def extended(
    pages: Sequence[TensorFile], labels: Mapping[bytes, str], classes: Sequence[str]
) -> list[TensorFile]:
    places = {name: place for place, name in enumerate(classes)}
    entries = list({**read(pages[-1:], classes), **labels}.items())
    fresh = [dict(entries[start : start + PAGE]) for start in range(0, len(entries), PAGE)]
    return [*pages[:-1], *(_page(page, places) for page in fresh)]


def _page(labels: Mapping[bytes, str], places: Mapping[str, int]) -> TensorFile:
    targets = torch.tensor([places[label] for label in labels.values()], dtype=torch.int32)
    return TensorFile.of({"digests": digests_tensor(list(labels)), "targets": targets})
