"""The finder as a graph of its own: one square of pixels to boxes and their presence."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from budwood.engine.cache import Array, Arrays, Cache
from budwood.engine.graph import Graph
from budwood.engine.linking import Bound, Placing
from budwood.engine.pieces import IMAGE, Pieces
from budwood.engine.protos import ModelProto, declared

OUTPUTS: dict[str, list[int | str]] = {"boxes": ["finds", 4], "presence": ["finds"]}


def bound(
    identity: object, backbone: Callable[[], Any], held: Cache | None, learned: Arrays, size: int
) -> Bound:
    piece = Pieces((identity, size), backbone, held).get("find", {IMAGE: [size, size, 3]}, learned)
    return Bound.of(piece, learned)


def session(finder: Bound, size: int) -> Callable[[Array], Sequence[Array]]:
    """In eight bits."""
    graph = Graph()
    run = graph.session([_pixels(size)], Placing(graph, True).paste(finder, {IMAGE: "pixels"}))
    return lambda pixels: [*map(run({"pixels": pixels}).__getitem__, OUTPUTS)]


def exported(graph: Graph, finder: Bound, size: int, int8: bool) -> ModelProto:
    values = Placing(graph, int8).paste(finder, {IMAGE: "pixels"})
    outputs = {values[name]: declared(name, np.float32, OUTPUTS[name]) for name in OUTPUTS}
    return graph.model([_pixels(size)], outputs)


def _pixels(size: int) -> Any:
    return declared("pixels", np.uint8, [size, size, 3])
