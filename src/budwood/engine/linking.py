"""The graph for one image: the frozen views and the router, one network, then a few heads."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from budwood.engine.cache import Arrays
from budwood.engine.graph import Graph, Values
from budwood.engine.int8 import quantise
from budwood.engine.pieces import HIDDEN, IMAGE, INSPECTOR, PIXELS, SIGN, Piece, Pieces, Shapes
from budwood.engine.protos import (
    NodeProto,
)
from budwood.experts.routing.table import CANDIDATES, tabulate
from budwood.store import ExpertRecord, Manifest
from budwood.store.arrays import arrays_of, shared_arrays

ANSWER = ("probabilities", "unknown_level", "anomaly")
MOST_BYTES_GATHERED = 4_000_000  # Larger tensors take too long to copy for each image.
# An expert's fields that have no say in what it computes from the tensors of its head.
INCIDENTAL = {
    "name",
    "adapter",
    "tunable",
    "classes",
    "validated",
    "accuracies",
    "tried",
    "normal",
    "companion",
}


class Bound(NamedTuple):
    """A piece, and what one expert has learned."""

    piece: Piece
    nodes: list[NodeProto]
    arrays: Arrays
    are_weights: bool = False  # whether the arrays take the place of the network's own
    is_sole: bool = False  # whether no other piece needs the later blocks' weights as they are

    @classmethod
    def of(cls, piece: Piece, learned: Arrays, are_weights: bool = False) -> "Bound":
        return cls(piece, piece.per_image, piece.prepare(learned) if learned else {}, are_weights)


class Linker:
    """Making one finds every piece, and `answer` then joins them."""

    def __init__(self, pieces: Pieces, manifest: Manifest, experts: Sequence[ExpertRecord]) -> None:
        self.pieces, self.experts = pieces, experts
        self.size = size = manifest.image_size
        files = [arrays_of(expert) for expert in experts]
        views = sorted({view for expert in experts for view in expert.views})
        front = pieces.get("front", {IMAGE: [size, size, 3]}, {}, views=views)
        self.front, start = Bound.of(front, {}), {n: front.shapes[n] for n in (PIXELS, HIDDEN)}
        frozen = {name: shape for name, shape in front.shapes.items() if name not in start}

        keys = [_network_key(expert) for expert in experts]
        networks = {
            key: _network(pieces, start, manifest, expert, own.pop("inference/adapter", {}))
            for key, expert, own in zip(keys, experts, files, strict=True)
        }
        self.networks = [networks[key] for key in keys]
        features = {**frozen, **self.networks[0].piece.shapes}

        self.heads: list[Bound] = []
        self.inspectors: dict[int, Bound] = {}
        for place, (expert, own) in enumerate(zip(experts, files, strict=True)):
            kind = {name: x for name, x in expert.fields().items() if name not in INCIDENTAL}
            if expert.normal is not None:
                self.patches = Bound.of(pieces.get("patches", start, {}), {})
                given, learned = {**features, **self.patches.piece.shapes}, _flat(own)
                piece = pieces.get("inspect", given, learned, **kind)
                self.inspectors[place] = Bound.of(piece, learned)
            learned = _flat({path: x for path, x in own.items() if path != INSPECTOR})
            self.heads.append(Bound.of(pieces.get("head", features, learned, **kind), learned))

        if len(networks) == 1 and not self.inspectors:
            self.networks = [self.networks[0]._replace(is_sole=True)] * len(experts)

        signs = [_signs(head) for head in self.heads]
        # A lone expert needs no router. One is traced now, so that a second costs no trace.
        table = tabulate(signs, keys) if len(signs) > 1 else tabulate(signs * 2, keys * 2)
        route = pieces.get("route", frozen, table)
        self.router = Bound.of(route, table) if len(signs) > 1 else None
        self.rivals = min(CANDIDATES, np.bincount(table["networks"][: len(signs)]).max())

    def answer(self, graph: Graph, image: str, asked: str | None, int8: bool) -> Values:
        """The place of the expert that answers, and its `ANSWER`. A negative `asked` is none."""
        place = partial(Placing, graph, int8)
        values = place().paste(self.front, {IMAGE: image})
        candidates, costs = graph.constant([0]), graph.constant(np.zeros(1, np.float32))
        if self.router:
            routed = place().paste(self.router, values)
            candidates, costs = (
                graph.add("Slice", routed[name], [0], [self.rivals])
                for name in ("candidates", "costs")
            )
            if asked:
                candidates = graph.add("Where", graph.add("Less", asked, 0), candidates, asked)
        task = graph.add("Gather", candidates, 0)
        values = {**values, **place().one_of(dict(enumerate(self.networks)), task, values)}

        most = max(len(expert.classes) for expert in self.experts)
        answering = place(most).one_of
        heads = partial(answering, dict(enumerate(self.heads)), inputs=values)
        if self.rivals == 1:
            found = heads(task)
        else:
            offers = graph.repeat(
                graph.constant(self.rivals), lambda at: heads(graph.add("Gather", candidates, at))
            )
            totals = graph.add("Add", costs, offers["doubt"])
            best = graph.place_of_greatest(graph.add("Neg", totals))
            found = {name: graph.add("Gather", each, best) for name, each in offers.items()}
            task = graph.add("Gather", candidates, best)
        first = {**found, "anomaly": graph.constant(np.float32("nan"))}

        def second_look() -> Values:
            inputs = {**values, **place().paste(self.patches, values)}
            return _only(ANSWER, answering(self.inspectors, task, inputs))

        looks = {0: lambda: _only(ANSWER, first), 1: second_look}
        table = [int(at in self.inspectors) for at in range(len(self.experts))]
        branches = [looks[look] for look in sorted(set(table))]
        return {"task": task, **graph.choose(graph.add("Gather", table, task), branches)}


class Placing(NamedTuple):
    graph: Graph
    int8: bool
    classes: int | None = None  # that probabilities are padded to

    def one_of(self, members: Mapping[int, Bound], task: str, inputs: Values) -> Values:
        """Runs the task's. Small members of one shape share their nodes, and so the weights."""
        groups: dict[Hashable, dict[int, Bound]] = defaultdict(dict)
        for each in members.values():
            groups[_kind(each)][id(each)] = each
        table = np.zeros((2, max(members) + 1), np.int64)
        places = {key: (g, m) for g, own in enumerate(groups.values()) for m, key in enumerate(own)}
        for at, each in members.items():
            table[:, at] = places[id(each)]
        group, member = (self.graph.add("Gather", row, task) for row in table)

        def branch(first: Bound, *others: Bound) -> Values:
            if not others:
                return self.paste(first, inputs)
            stacks = {n: np.stack([b.arrays[n] for b in (first, *others)]) for n in first.arrays}
            own = {name: self.graph.add("Gather", stack, member) for name, stack in stacks.items()}
            return self.paste(first._replace(arrays={}), {**inputs, **own})

        return self.graph.choose(group, [partial(branch, *own.values()) for own in groups.values()])

    def paste(self, bound: Bound, inputs: Values) -> Values:
        graph, piece, start = self.graph, bound.piece, len(self.graph.nodes)
        graph.constants |= piece.constants
        own = {name: graph.constant(array) for name, array in bound.arrays.items()}
        made = graph.paste(bound.nodes, {**inputs, **own}, piece.outputs.values())
        if self.int8:
            weights = [*piece.weights, *(own.values() if bound.are_weights else ())]
            quantise(graph, start, list(made.values()), weights, bound.is_sole)
        outputs = {name: made[v] for name, v in piece.outputs.items() if not name.startswith(SIGN)}
        if self.classes:
            padded = graph.add("Pad", outputs["probabilities"], [0, self.classes])
            outputs["probabilities"] = graph.add("Slice", padded, [0], [self.classes])
        return outputs


def _network(
    pieces: Pieces, start: Shapes, manifest: Manifest, expert: ExpertRecord, weights: Arrays
) -> Bound:
    base = shared_arrays(manifest.contents, "base") if expert.adapter == "mask-rkr" else {}
    learned = _flat({"adapter": weights, "base": base})
    ranks = {name: learned.pop(name).tolist() for name in list(learned) if name.endswith(":rank")}
    piece = pieces.get("later", start, learned, any_size=False, adapter=expert.adapter, ranks=ranks)
    if expert.adapter == "piggyback":  # Unpacked, each mask would weigh as much as the backbone.
        return Bound(piece, list(piece.graph.node), learned)
    return Bound.of(piece, learned, are_weights=not ranks)


def _network_key(expert: ExpertRecord) -> Hashable:
    file = expert.inference.get("adapter")
    return expert.adapter, file and file.sha256


def _signs(head: Bound) -> Arrays:
    signs = ((name, v) for name, v in head.piece.outputs.items() if name.startswith(SIGN))
    return {name.removeprefix(SIGN): head.arrays[value] for name, value in signs}


def _kind(bound: Bound) -> Hashable:
    is_small = sum(array.nbytes for array in bound.arrays.values()) <= MOST_BYTES_GATHERED
    shapes = (array.shape for array in bound.arrays.values())
    return (id(bound.nodes), *shapes) if is_small and not bound.are_weights else id(bound)


def _flat(files: Mapping[str, Arrays]) -> dict[str, Any]:
    return {f"{path}:{n}": own[n] for path, own in sorted(files.items()) for n in sorted(own)}


def _only(names: Sequence[str], values: Values) -> Values:
    return {name: values[name] for name in names}
