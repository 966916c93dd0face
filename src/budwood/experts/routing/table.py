"""What the router knows of every expert, side by side. It needs no torch, for the ONNX engine."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

CANDIDATES = 3

Arrays = Mapping[str, NDArray[Any]]


def tabulate(signs: Sequence[Arrays], networks: Sequence[Hashable]) -> Arrays:
    """From each expert's `signs_of`, and a key that is equal for experts on one network.

    Rows are filled to a length of at least 2, from which on one trace serves every size.
    """
    if not all(each["has_doubt"] for each in signs):  # so the density decides alone
        networks = range(len(signs))
    numbers = {network: number for number, network in enumerate(networks)}
    table = {name: np.stack([s[name] for s in signs]) for name in ("mean", "scale", "images")}
    table["networks"] = np.array([numbers[network] for network in networks])
    table["axes"] = _filled([each["axes"] for each in signs], constant_values=0)
    table["variances"] = _filled([each["variances"] for each in signs], constant_values=1)
    if len(signs) > 1 and all("directions" in each for each in signs):
        table["directions"] = np.concatenate([each["directions"] for each in signs])
        ends = np.cumsum([len(each["directions"]) for each in signs])
        table["classes"] = _filled(np.split(np.arange(ends[-1]), ends[:-1]), mode="edge")
    return table


def _filled(rows: Sequence[NDArray[Any]], **filling: Any) -> NDArray[Any]:
    most = max(2, *map(len, rows))
    rest = [(0, 0)] * (rows[0].ndim - 1)
    return np.stack([np.pad(row, [(0, most - len(row)), *rest], **filling) for row in rows])
