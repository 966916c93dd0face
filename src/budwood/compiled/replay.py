"""A recorded run of torch's operators, played again in NumPy."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]


class Step(NamedTuple):
    """Among its arguments, {"value": name} stands for an input, a constant or an earlier result."""

    operator: str
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    results: Sequence[str]


@dataclass(frozen=True)
class Program:
    steps: Sequence[Step]
    outputs: Mapping[str, str]  # the values that it returns, by their names for the caller
    constants: Arrays

    def __call__(self, inputs: Arrays) -> dict[str, Array]:
        values = {**self.constants, **inputs}

        def resolved(argument: Any) -> Any:
            if isinstance(argument, list):
                return list(map(resolved, argument))
            return values[argument["value"]] if isinstance(argument, dict) else argument

        with np.errstate(all="ignore"):  # as in torch, infinities are values
            for operator, arguments, keywords, results in self.steps:
                found = OPERATORS[operator](*map(resolved, arguments), **keywords)
                values.update(zip(results, found if len(results) > 1 else [found], strict=True))
        return {name: values[value] for name, value in self.outputs.items()}

    def to_json(self) -> str:
        return json.dumps([self.steps, self.outputs])

    @classmethod
    def from_json(cls, text: str, constants: Arrays) -> "Program":
        steps, outputs = json.loads(text)
        return cls([Step(*step) for step in steps], outputs, constants)


def _reduction(reduce: Callable[..., Array]) -> Callable[..., Array]:
    def reduced(x: Array, dims: Sequence[int] | None = None, keep: bool = False) -> Array:
        return reduce(x, axis=tuple(dims) if dims else None, keepdims=keep)

    return reduced


def _norm(x: Array, order: float, dims: Sequence[int], keep: bool = False) -> Array:
    return (np.abs(x) ** order).sum(axis=tuple(dims), keepdims=keep) ** (1 / order)


def _log_softmax(x: Array, dim: int, _: bool) -> Array:
    shifted = x - x.max(axis=dim, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=dim, keepdims=True))


def _topk(x: Array, count: int, dim: int = -1, largest: bool = True) -> tuple[Array, Array]:
    places = np.argsort(-x if largest else x, axis=dim, kind="stable").take(range(count), axis=dim)
    return np.take_along_axis(x, places, axis=dim), places


def _along(x: Array, dim: int, index: int | slice) -> Array:
    return x[(*[slice(None)] * (dim % x.ndim), index)]


# By their names in ATen, with its order of arguments. Work on constants alone is never replayed.
OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["mm", "mv", "bmm"], np.matmul),
    **dict.fromkeys(["view", "_unsafe_view"], np.reshape),
    **dict.fromkeys(["clone", "detach", "alias"], lambda x, **_: x),
    "abs": np.abs,
    "add": np.add,
    "addmm": lambda bias, x, weights, alpha=1: bias + alpha * (x @ weights),
    "amax": _reduction(np.maximum.reduce),
    "amin": _reduction(np.minimum.reduce),
    "argmin": lambda x, dim, keep=False: x.argmin(axis=dim, keepdims=keep),
    "bitwise_or": np.bitwise_or,
    "cat": np.concatenate,
    "clamp": lambda x, low=None, high=None: x.clip(low, high),
    "clamp_min": np.maximum,
    "div": np.divide,
    "eq": np.equal,
    "erf": np.vectorize(math.erf, otypes=[np.float32]),
    "exp": np.exp,
    "expand": np.broadcast_to,
    "gather": lambda x, dim, places: np.take_along_axis(x, places, axis=dim),
    "index": lambda x, places: x[tuple(slice(None) if each is None else each for each in places)],
    "linalg_vector_norm": _norm,
    "log": np.log,
    "_log_softmax": _log_softmax,
    "lt": np.less,
    "mean": _reduction(np.mean),
    "mul": np.multiply,
    "neg": np.negative,
    "permute": np.transpose,
    "pow": np.power,
    "rsub": lambda x, other: other - x,
    "select": _along,
    "slice": lambda x, dim, start, end, step=1: _along(x, dim, slice(start, end, step)),
    "_softmax": lambda *arguments: np.exp(_log_softmax(*arguments)),
    "sqrt": np.sqrt,
    "squeeze": np.squeeze,
    "stack": np.stack,
    "sub": np.subtract,
    "sum": _reduction(np.add.reduce),
    "topk": _topk,
    "transpose": np.swapaxes,
    "unsqueeze": np.expand_dims,
    "where": np.where,
    "zeros_like": lambda x, **_: np.zeros_like(x),
}
