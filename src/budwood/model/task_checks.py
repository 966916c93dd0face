"""What a stranger's task must pass before it joins a model. A fault is a ValueError.

A checksum catches accidents only: anyone can write a new one.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from budwood.backbones import Backbone, patches
from budwood.config import PATCHES
from budwood.learners.experts import digests
from budwood.learners.experts.expert import EVIDENCE, Expert
from budwood.learners.experts.network import PLAIN
from budwood.model.task_file import Header, TaskFile

TINY = 1e-30


class Form(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int | str, ...]  # a name stands for a size that agrees throughout its part
    least: float = -math.inf


F16, F32, I32, I64, U8 = torch.float16, torch.float32, torch.int32, torch.int64, torch.uint8
FILTERS = {
    "filters": Form(F32, (patches.FILTERS, 3, patches.SIDE, patches.SIDE)),
    "bias": Form(F32, (patches.FILTERS,)),
}


def check_parts(task: TaskFile) -> None:
    """All that can be told without the backbone."""
    wanted = _expected_parts(task)
    if missing := sorted(wanted - task.parts.keys()):
        raise ValueError(f"it lacks {missing[0]}")
    if unexpected := sorted(task.parts.keys() - wanted):
        raise ValueError(f"it has an unexpected part, {unexpected[0]!r}")
    for part, tensors in task.parts.items():
        for name, tensor in tensors.items():
            if tensor.dtype not in (F16, torch.bfloat16, F32, I32, I64, U8):
                raise ValueError(f"{part}/{name} has the wrong type or shape")
            # An infinite spread marks an expert that had too few images to tell strangers by.
            is_spread = (part, name) == ("inference/unknown", "spread")
            if not (tensor.isfinite() | (tensor.isposinf() & is_spread)).all():
                raise ValueError(f"{part}/{name} holds values that are not finite")
    if filters := task.parts.get(f"shared/{PATCHES}"):
        _check_forms(f"shared/{PATCHES}", filters, FILTERS)


@torch.no_grad()
def check_shapes(task: TaskFile, backbone: Backbone) -> None:
    """An adapter and its base are left to `Adapter.unpack`, which knows the layers."""
    hidden = backbone.shared(_probe(backbone))
    forms = _forms(task.header, backbone.width, backbone.summary(hidden).shape[1])
    classes = len(task.header.classes)
    for part, tensors in task.parts.items():
        if part == "learning/sketches":
            places = {str(place) for place in range(classes)} & tensors.keys()
            sketch = Form(torch.bfloat16, tuple(hidden.shape[1:]))
            _check_forms(part, tensors, dict.fromkeys(places, sketch))
        elif form := forms.get("ledger" if part.startswith("ledger/") else part):
            _check_forms(part, tensors, form)
            if "targets" in tensors and (tensors["targets"] >= classes).any():
                raise ValueError(f"{part} names a class that the task does not have")


@torch.no_grad()
def try_out(expert: Expert) -> None:
    """Finite weights can still overflow, and one NaN cost would draw every image to the task."""
    features, summaries = expert.network.describe(_probe(expert.network.backbone))
    results = [*expert.answer(features, summaries), expert.descriptor.costs(summaries)]
    if expert.can_learn:
        evidence = expert.evidence()
        if evidence.counts != expert.record.classes:
            raise ValueError("its sums do not count the images that its header does")
        try:
            whole = evidence.whole()
            results += [whole.head(expert.classes).bias, whole.descriptor().costs(summaries)]
        except torch.linalg.LinAlgError:
            raise ValueError("no head can be solved from its sums") from None
    if not all(result.isfinite().all() for result in results):
        raise ValueError("its answers are not finite")


def _expected_parts(task: TaskFile) -> set[str]:
    header, present = task.header, task.parts.keys()
    parts = {"inference/head", "inference/descriptor", "inference/unknown"}
    if header.adapter != PLAIN:
        parts.add("inference/adapter")
    if header.adapter == "mask-rkr":
        parts.add("shared/base")
    if header.backbone.name == PATCHES:
        parts.add(f"shared/{PATCHES}")
    if any(part.startswith(("learning/", "ledger/")) for part in present):
        pages = max(1, sum(part.startswith("ledger/") for part in present))
        parts |= {f"learning/{role}" for role in EVIDENCE} | (present & {"learning/sketches"})
        parts |= {f"ledger/{page}" for page in range(pages)}
    return parts


def _forms(header: Header, width: int, summary: int) -> dict[str, dict[str, Form]]:
    classes = len(header.classes)

    def sums(classes: int, width: int) -> dict[str, Form]:
        return {
            "counts": Form(F32, (classes,), 0),
            "totals": Form(F32, (classes, width)),
            "scatter": Form(F32, (width * (width + 1) // 2,)),
            "rows": Form(I64, (), 0),
        }

    hashes = Form(U8, ("images", digests.SIZE))
    return {
        "inference/head": {
            "weights": Form(F16, (width, classes)),
            "bias": Form(F32, (classes,)),
            "factors": Form(F32, (2,), TINY),
        },
        "inference/descriptor": {
            "mean": Form(F32, (summary,)),
            "scale": Form(F32, (summary,), TINY),
            "axes": Form(F16, ("rank", summary)),
            "variances": Form(F32, ("rank",), 1),
            "images": Form(I64, (), 1),
        },
        "inference/unknown": {
            "directions": Form(F16, (classes, width)),
            "usual": Form(F32, (4,)),
            "spread": Form(F32, (4,), TINY),
        },
        "learning/features": sums(classes, width),
        "learning/summaries": sums(1, summary),
        "learning/held": {
            "digests": hashes,
            "targets": Form(I64, ("images",), 0),
            "features": Form(F32, ("images", width)),
            "summaries": Form(F32, ("images", summary)),
        },
        "ledger": {"digests": hashes, "targets": Form(I32, ("images",), 0)},
    }


def _check_forms(part: str, tensors: Mapping[str, Tensor], forms: Mapping[str, Form]) -> None:
    if odd := sorted(tensors.keys() ^ forms.keys()):
        raise ValueError(f"{part}/{odd[0]} is {'missing' if odd[0] in forms else 'unexpected'}")
    sizes: dict[str, int] = {}
    for name, form in forms.items():
        tensor = tensors[name]
        shape = tuple(
            sizes.setdefault(size, found) if isinstance(size, str) else size
            for size, found in zip(form.shape, tensor.shape, strict=False)
        )
        if (tensor.dtype, tensor.dim(), tensor.shape) != (form.dtype, len(form.shape), shape):
            raise ValueError(f"{part}/{name} has the wrong type or shape")
        if (tensor < form.least).any():
            raise ValueError(f"{part}/{name} holds values out of range")


def _probe(backbone: Backbone) -> Tensor:
    shape = (1, 3, backbone.image_size, backbone.image_size)
    return torch.randint(256, shape, dtype=U8, generator=torch.Generator().manual_seed(0))
