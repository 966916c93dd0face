"""The graph: for each image, the frozen views and the router, one network, then a few heads.

Every piece is traced from the code that `predict` runs, for one image. A Scan takes the batch.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper
from torch import Tensor

from budwood.backbones import Backbone
from budwood.config import DEFAULT_UNKNOWN_RATE
from budwood.experts.expert import Expert
from budwood.experts.routing.router import Router
from budwood.experts.views import FINAL, ROUTING, frozen_features, networks_behind
from budwood.export import inspection
from budwood.export.inspection import TaskLimits
from budwood.export.tracing import Tracer, Value, declare
from budwood.progress import Progress, track

OUTPUTS = ("task", "label", "scores", "unknown", "unknown_level")

Branch = tuple[list[NodeProto], list[Value]]


def build(
    experts: Sequence[Expert], limits: TaskLimits, int8: bool, progress: Progress
) -> ModelProto:
    tracer, size = Tracer(int8), experts[0].backbone.image_size
    image = Value(tracer.name(), torch.zeros(size, size, 3, dtype=torch.uint8))
    nodes, results = _one_image(tracer, experts, image, progress)
    names = [*OUTPUTS, *["anomaly"] * any(expert.inspector for expert in experts)]
    if any(map(any, limits)):
        piece = partial(inspection.accepted, inspection.limits_table(limits))
        last_nodes, accepted = tracer.trace(piece, [*results[:4], *results[5:]])
        nodes, results, names = nodes + last_nodes, results + accepted, [*names, "accepted"]
    body = _subgraph(tracer, nodes, results, [declare(image)])
    graph = helper.make_graph(
        [helper.make_node("Scan", ["pixels"], names, body=body, num_scan_inputs=1)],
        "budwood",
        [declare(image._replace(name="pixels"), "images")],
        [declare(Value(n, r.example), "images") for n, r in zip(names, results, strict=True)],
    )
    return tracer.model(graph)


def _one_image(
    tracer: Tracer, experts: Sequence[Expert], image: Value, progress: Progress
) -> Branch:
    router, backbone = Router(experts), experts[0].backbone
    views = sorted({ROUTING, *(view for expert in experts for view in expert.views)} - {FINAL})
    nodes, (pixels, hidden, leader, candidates, costs, *frozen) = tracer.trace(
        partial(_routed, backbone, router, views), [image], [networks_behind(backbone, views)]
    )

    def look_up(table: list[int]) -> str:
        name = tracer.name()
        nodes.append(
            helper.make_node("Gather", [tracer.constant(np.int64(table)), leader.name], [name])  # type: ignore[arg-type]
        )
        return name

    groups = _groups(experts)
    places = {e.name: (g, m) for g, group in enumerate(groups) for m, e in enumerate(group)}
    group, member = (look_up([places[e.name][column] for e in experts]) for column in (0, 1))
    adapted = [
        _features(tracer, alike, pixels, hidden, member)
        for alike in track(groups, "Tracing adapters", len(groups), progress)
    ]
    later_nodes, (final,) = _choose(tracer, group, adapted)

    most = max(len(expert.classes) for expert in experts)
    heads = [
        tracer.trace(partial(_answered, expert, most, [FINAL, *views]), [final, *frozen])
        for expert in track(experts, "Tracing heads", len(experts), progress)
    ]
    scan, offers = _for_each(tracer, candidates, lambda one: _choose(tracer, one.name, heads))
    last_nodes, answers = tracer.trace(_settled, [candidates, costs, *offers])
    nodes += [*later_nodes, scan, *last_nodes]
    if any(expert.inspector for expert in experts):
        look_nodes, answers = _second_look(tracer, experts, hidden, *answers)
        nodes += look_nodes
    return nodes, answers


def _second_look(
    tracer: Tracer, experts: Sequence[Expert], hidden: Value, task: Value, *answers: Value
) -> Branch:
    """Only the images of an expert with a normal class go through its branch."""
    inspectors = [expert for expert in experts if expert.inspector]
    looks = [
        tracer.trace(partial(inspection.inspected, e), [hidden, answers[1]], [e.backbone])
        for e in inspectors
    ]
    if len(inspectors) < len(experts):
        looks.append(tracer.trace(inspection.uninspected, answers))
    table = [inspectors.index(e) if e.inspector else len(inspectors) for e in experts]
    look = tracer.name()
    gather = helper.make_node(
        "Gather", [tracer.constant(np.array(table, np.int64)), task.name], [look]
    )
    nodes, results = _choose(tracer, look, looks)
    return [gather, *nodes], [task, *results]


def _routed(
    backbone: Backbone, router: Router, views: Sequence[str], image: Tensor
) -> tuple[Tensor, ...]:
    pixels = image.permute(2, 0, 1)[None]
    hidden = backbone.shared(pixels)
    frozen = frozen_features(backbone, pixels, hidden, views)
    candidates, costs = (each[0] for each in router.shortlist(frozen))
    return pixels, hidden, candidates[0], candidates, costs, *(frozen[view] for view in views)


def _answered(
    expert: Expert, most: int, views: Sequence[str], *features: Tensor
) -> tuple[Tensor, ...]:
    verdict = expert.answer(dict(zip(views, features, strict=True)))
    scores, level = verdict.probabilities[0], verdict.unknown_level[0]
    return verdict.doubt[0], F.pad(scores, (0, most - len(expert.classes))), level


def _settled(
    candidates: Tensor, costs: Tensor, doubts: Tensor, *answers: Tensor
) -> tuple[Tensor, ...]:
    best = (costs + doubts).argmin(dim=0, keepdim=True)
    task, scores, level = (each.index_select(0, best)[0] for each in (candidates, *answers))
    return task, scores.argmax(dim=0), scores, level > 1 - DEFAULT_UNKNOWN_RATE, level


def _for_each(
    tracer: Tracer, items: Value, branch: Callable[[Value], Branch]
) -> tuple[NodeProto, list[Value]]:
    """A Scan along the first axis, which stacks the branch's outputs."""
    item = Value(tracer.name(), items.example[0])
    nodes, results = branch(item)
    outputs = [Value(tracer.name(), torch.stack([r.example] * len(items.example))) for r in results]
    body = _subgraph(tracer, nodes, results, [declare(item)])
    names = [output.name for output in outputs]
    return helper.make_node("Scan", [items.name], names, body=body, num_scan_inputs=1), outputs


def _groups(experts: Sequence[Expert]) -> list[list[Expert]]:
    """Experts that can share their nodes, and so one copy of the weights in a runtime's memory.

    An adapter with a value for every weight is too large to be gathered for each image.
    """
    groups = defaultdict(list)
    for expert in experts:
        adapter = expert.network.unpack()
        groups[adapter.name, adapter.rank if adapter.has_rank else expert.network.key].append(
            expert
        )
    return list(groups.values())


def _features(
    tracer: Tracer, alike: Sequence[Expert], pixels: Value, hidden: Value, member: str
) -> Branch:
    adapters = [expert.network.unpack().settled(expert.backbone) for expert in alike]
    views = [adapter.attach(alike[0].backbone) for adapter in adapters]
    run, start = adapters[0].entry(views[0]), hidden if adapters[0].reach == "later" else pixels
    return tracer.trace(lambda x: (run(x),), [start], views, member)


def _choose(tracer: Tracer, index: str, branches: Sequence[Branch], first: int = 0) -> Branch:
    """Runs only the branch with this index. The Ifs are balanced, as protobuf limits nesting."""
    if len(branches) == 1:
        return branches[0]
    half = len(branches) // 2
    low = _choose(tracer, index, branches[:half], first)
    high = _choose(tracer, index, branches[half:], first + half)
    is_low, middle = tracer.name(), tracer.constant(np.array(first + half, np.int64))
    outputs = [Value(tracer.name(), output.example) for output in low[1]]
    choice = helper.make_node(
        "If",
        [is_low],
        [output.name for output in outputs],
        then_branch=_subgraph(tracer, *low),
        else_branch=_subgraph(tracer, *high),
    )
    return [helper.make_node("Less", [index, middle], [is_low]), choice], outputs


def _subgraph(
    tracer: Tracer,
    nodes: list[NodeProto],
    outputs: Sequence[Value],
    inputs: Sequence[ValueInfoProto] = (),
) -> GraphProto:
    return helper.make_graph(nodes, tracer.name(), inputs, [declare(value) for value in outputs])
