"""The types, shapes and ranges of stored tensors. A fault is a ValueError.

A checksum catches accidents only: anyone can write a new one.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

F16, BF16, F32 = "float16", "bfloat16", "float32"
BOOL, U8, I8, I16, I32, I64 = "bool", "uint8", "int8", "int16", "int32", "int64"
EACH_CLASS = "*"  # in place of a tensor's name: one for each class, named by its index

# Sizes by name. A name that is not given stands for a size that agrees throughout its file.
Sizes = Mapping[str, Any]
Array = Any  # of torch or of NumPy
Size = int | str | Callable[[Sizes], int]


class Spec(NamedTuple):
    dtype: str
    shape: tuple[Size, ...] | str  # or the name of a whole shape
    least: float = -math.inf
    below: int | str | None = None  # the number of classes, if its values are their indices
    required: bool = True
    infinite: bool = False  # whether it may be


Schema = Mapping[str, Spec]


def triangle(side: str) -> Size:
    return lambda sizes: sizes[side] * (sizes[side] + 1) // 2


def check(tensors: Mapping[str, Array], schema: Schema, sizes: Sizes) -> None:
    specs, known = dict(schema), dict(sizes)
    if each := specs.pop(EACH_CLASS, None):
        specs |= {str(place): each for place in range(sizes["classes"])}
    if unexpected := sorted(tensors.keys() - specs.keys()):
        raise ValueError(f"{unexpected[0]!r} is unexpected")
    for name, spec in specs.items():
        if name in tensors:
            _check_shape(name, tensors[name], spec, known)
            _check_values(name, tensors[name], spec, known)
        elif spec.required:
            raise ValueError(f"{name!r} is missing")


def _check_shape(name: str, tensor: Array, spec: Spec, sizes: dict[str, Any]) -> None:
    def resolved(size: Size, found: int) -> int:
        if isinstance(size, str):
            return sizes.setdefault(size, found)
        return size(sizes) if callable(size) else size

    wanted = sizes[spec.shape] if isinstance(spec.shape, str) else spec.shape
    fits = str(tensor.dtype).removeprefix("torch.") == spec.dtype and tensor.ndim == len(wanted)
    if not fits or tensor.shape != tuple(map(resolved, wanted, tensor.shape)):
        raise ValueError(f"{name!r} has the wrong type or shape")


def _check_values(name: str, tensor: Array, spec: Spec, sizes: Sizes) -> None:
    if 0 in tensor.shape:
        return
    low, high = float(tensor.min()), float(tensor.max())  # NaN if any value is
    if not (low > -math.inf and (high < math.inf or spec.infinite)):
        raise ValueError(f"{name!r} holds values that are not finite")
    if low < spec.least:
        raise ValueError(f"{name!r} holds values out of range")
    classes = sizes[spec.below] if isinstance(spec.below, str) else spec.below
    if classes is not None and high >= classes:
        raise ValueError(f"{name!r} names a class that is not there")
