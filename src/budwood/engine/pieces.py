"""The steps of prediction as ONNX nodes: from the cache, or else traced now."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from budwood.engine.cache import Arrays, Cache
from budwood.engine.graph import Graph, read_by
from budwood.engine.protos import (
    GraphProto,
    NodeProto,
)
from budwood.errors import BudwoodError

if TYPE_CHECKING:
    from budwood.backbones import Backbone

IMAGE, PIXELS, HIDDEN, PATCHES = "image", "pixels", "hidden", "patches"
INSPECTOR = "inference/inspector"
SIGN = "sign "  # before what a head's piece tells the router

Shapes = Mapping[str, list[int]]


class UntraceableError(BudwoodError):
    """Torch's exporter failed, now or in an earlier run."""


@dataclass(frozen=True, eq=False)
class Piece:
    """Its inputs are values of one image, and learned tensors."""

    graph: GraphProto
    constants: Arrays
    weights: list[str]  # those constants that are a network's
    bounds: Mapping[str, list[list[float]]]  # the sizes that each learned tensor may have, by axis
    outputs: Mapping[str, str]
    shapes: Shapes  # of the outputs whose shapes are fixed

    def fits(self, learned: Arrays) -> bool:
        sizes = (zip(x.shape, self.bounds[name], strict=True) for name, x in learned.items())
        return all(least <= size <= most for own in sizes for size, (least, most) in own)

    @cached_property
    def per_image(self) -> list[NodeProto]:
        """All but the nodes that work on learned tensors alone, which need to run only once."""
        return [node for node in self.graph.node if self._settled.isdisjoint(node.output)]

    @cached_property
    def prepare(self) -> Callable[[Arrays], Arrays]:
        """From learned tensors to what `per_image` reads, and the outputs that need no image."""
        wanted = self._settled.intersection(read_by(self.per_image))
        wanted |= set(self.outputs.values()) - self._varying
        graph = Graph()
        graph.nodes, graph.constants = list(self.graph.node), dict(self.constants)
        inputs = [each for each in self.graph.input if each.name in self.bounds]
        return graph.session(inputs, {name: name for name in sorted(wanted)}, optimised=False)

    @cached_property
    def _varying(self) -> set[str]:
        return self._following({each.name for each in self.graph.input} - self.bounds.keys())

    @cached_property
    def _settled(self) -> set[str]:
        return self._following(set(self.bounds)) - self._varying

    def _following(self, values: set[str]) -> set[str]:
        for node in self.graph.node:
            if not values.isdisjoint(node.input):
                values.update(node.output)
        return values

    def to_arrays(self) -> Arrays:
        facts = json.dumps([self.weights, self.bounds, self.outputs, self.shapes])
        graph = np.frombuffer(self.graph.SerializeToString(), np.uint8)
        return {"graph": graph, "facts": np.array(facts), **self.constants}

    @classmethod
    def from_arrays(cls, graph: Any, facts: Any, **constants: Any) -> Self:
        return cls(GraphProto.FromString(graph.tobytes()), constants, *json.loads(facts.item()))


@dataclass(frozen=True)
class Pieces:
    identity: object  # of the networks, at their image size
    backbone: "Callable[[], Backbone]"  # is called only to trace
    cache: Cache | None
    _found: dict[str, Piece] = field(default_factory=dict)

    def get(
        self, step: str, given: Shapes, learned: Arrays, *, any_size: bool = True, **facts: Any
    ) -> Piece:
        """The function of this name in steps.py, for these of its arguments."""
        # A trace holds for any sizes from 2 on, unless it turns out to be bound to its own.
        for most in [2, math.inf] if any_size else [math.inf]:
            kinds = {
                n: [x.dtype.name, *(min(s, most) for s in x.shape)] for n, x in learned.items()
            }
            key = json.dumps([self.identity, step, given, kinds, facts], sort_keys=True)
            if key not in self._found:
                tracing = partial(self._traced, step, facts, given, learned, any_size)
                self._found[key] = self._cached(key, tracing) if self.cache else tracing()
            if self._found[key].fits(learned):
                break
        return self._found[key]

    def _cached(self, key: str, trace: Callable[[], Piece]) -> Piece:
        assert self.cache is not None
        if arrays := self.cache.load(key):
            return Piece.from_arrays(**arrays)
        failure = key, version("torch"), version("onnxscript")
        if earlier := self.cache.load(*failure):
            raise UntraceableError(earlier["message"].item())
        self.cache.save({}, "probe")  # A folder that takes nothing must not cost a trace each time.
        try:
            piece = trace()
        except UntraceableError as error:
            self.cache.save({"message": np.array(str(error))}, *failure)
            raise
        self.cache.save(piece.to_arrays(), key)
        return piece

    def _traced(self, step: str, facts: Mapping[str, Any], *inputs: Any) -> Piece:
        backbone = self.backbone()
        from budwood.engine import steps, tracing
        from budwood.experts.views import networks_behind

        networks = networks_behind(backbone, facts.get("views", ()))
        try:
            return tracing.trace(
                partial(getattr(steps, step), backbone, **facts), networks, *inputs
            )
        except (BudwoodError, MemoryError):
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise UntraceableError(f"The step '{step}' cannot be traced ({cause}).") from error
