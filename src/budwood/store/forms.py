"""The types, shapes and ranges of stored tensors. A fault is a ValueError.

A checksum catches accidents only: anyone can write a new one.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from budwood.backbones import Backbone, patches
from budwood.config import DIGEST_BYTES, PATCHES
from budwood.store.manifest import ExpertRecord

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
BOOL, U8, I32, I64 = torch.bool, torch.uint8, torch.int32, torch.int64
TINY = 1e-30


class Form(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int | str, ...]  # a name stands for a size that agrees throughout its file
    least: float = -math.inf
    classes: int | None = None  # if its values are class indices
    required: bool = True
    infinite: bool = False  # whether it may be


Forms = Mapping[str, Form]

# Only the adapter knows how many values its layers need, and says so when it is unpacked.
ADAPTER = {
    "bits": Form(U8, ("bytes",), required=False),
    "floats": Form(F32, ("floats",), required=False),
    "rank": Form(I32, (1,), 1, required=False),
}
SHARED: dict[str, Forms] = {
    "base": ADAPTER,
    PATCHES: {
        "filters": Form(F32, (patches.FILTERS, 3, patches.SIDE, patches.SIDE)),
        "bias": Form(F32, (patches.FILTERS,)),
    },
}


class Sizes(NamedTuple):
    """What a backbone makes of one image."""

    hidden: tuple[int, ...]
    summary: int
    width: int

    @classmethod
    @torch.no_grad()
    def of(cls, backbone: Backbone) -> Self:
        hidden = backbone.shared(probe(backbone))
        return cls(tuple(hidden.shape[1:]), backbone.summary(hidden).shape[1], backbone.width)


def probe(backbone: Backbone) -> Tensor:
    """A batch of one image of noise."""
    shape = (1, 3, backbone.image_size, backbone.image_size)
    return torch.randint(256, shape, dtype=U8, generator=torch.Generator().manual_seed(0))


def of_expert(classes: int, sizes: Sizes) -> dict[str, Forms]:
    """By the role of each file."""
    hidden, summary, width = sizes
    digests = Form(U8, ("images", DIGEST_BYTES))
    sketch = Form(BF16, hidden, required=False)
    return {
        "adapter": ADAPTER,
        "head": {
            "weights": Form(F16, (width, classes)),
            "bias": Form(F32, (classes,)),
            "factors": Form(F32, (2,), TINY),
        },
        "descriptor": {
            "mean": Form(F32, (summary,)),
            "scale": Form(F32, (summary,), TINY),
            "axes": Form(F16, ("rank", summary)),
            "variances": Form(F32, ("rank",), 1),
            "images": Form(I64, (), 1),
        },
        "unknown": {
            "directions": Form(F16, (classes, width)),
            "usual": Form(F32, (4,)),
            # Infinite in an expert that had too few images to tell strangers by.
            "spread": Form(F32, (4,), TINY, infinite=True),
        },
        "features": _sums(classes, width),
        "summaries": _sums(1, summary),
        "held": {
            "digests": digests,
            "targets": Form(I64, ("images",), 0, classes),
            "features": Form(F32, ("images", width)),
            "summaries": Form(F32, ("images", summary)),
        },
        "sketches": {str(place): sketch for place in range(classes)},
        "ledger": {"digests": digests, "targets": Form(I32, ("images",), 0, classes)},
    }


def expect(expert: ExpertRecord, sizes: Sizes) -> None:
    """Have each of its files checked when it is loaded."""
    by_role = of_expert(len(expert.classes), sizes)
    pages = (("ledger", page) for page in expert.ledger)
    for role, file in (*expert.inference.items(), *expert.learning.items(), *pages):
        file.expect(partial(check, forms=by_role[role]))


def check(tensors: Mapping[str, Tensor], forms: Forms, *, others: bool = False) -> None:
    """With `others`, there may be tensors that have no form."""
    if not others and (unexpected := sorted(tensors.keys() - forms.keys())):
        raise ValueError(f"{unexpected[0]!r} is unexpected")
    sizes: dict[str, int] = {}
    for name, form in forms.items():
        if name in tensors:
            _check_shape(name, tensors[name], form, sizes)
            _check_values(name, tensors[name], form)
        elif form.required:
            raise ValueError(f"{name!r} is missing")


def _sums(classes: int, width: int) -> Forms:
    return {
        "counts": Form(F32, (classes,), 0),
        "totals": Form(F32, (classes, width)),
        "scatter": Form(F32, (width * (width + 1) // 2,)),
        "rows": Form(I64, (), 0),
    }


def _check_shape(name: str, tensor: Tensor, form: Form, sizes: dict[str, int]) -> None:
    shape = tuple(
        sizes.setdefault(size, found) if isinstance(size, str) else size
        for size, found in zip(form.shape, tensor.shape, strict=False)
    )
    if (tensor.dtype, tensor.dim(), tensor.shape) != (form.dtype, len(form.shape), shape):
        raise ValueError(f"{name!r} has the wrong type or shape")


def _check_values(name: str, tensor: Tensor, form: Form) -> None:
    if not tensor.numel():
        return
    low, high = map(float, tensor.aminmax())  # one pass, and NaN if any value is
    if not (low > -math.inf and (high < math.inf or form.infinite)):
        raise ValueError(f"{name!r} holds values that are not finite")
    if low < form.least:
        raise ValueError(f"{name!r} holds values out of range")
    if form.classes is not None and high >= form.classes:
        raise ValueError(f"{name!r} names a class that is not there")
