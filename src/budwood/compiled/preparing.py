"""Making the parts that the cache lacks, from the experts as torch runs them."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor, nn

from budwood.adapters import Adapter
from budwood.backbones import Backbone
from budwood.compiled.parts import ADAPTER, HIDDEN, IMAGE, PIXELS, Parts, Recorded, open_graph
from budwood.compiled.recording import Tensors, record
from budwood.experts.expert import Expert
from budwood.experts.routing.router import Router
from budwood.experts.views import FINAL, frozen_features, networks_behind
from budwood.progress import Progress, track

STAGE = "Preparing for quick starts"


@torch.no_grad()
def prepare(parts: Parts, experts: Sequence[Expert], progress: Progress) -> None:
    cache, backbone = parts.cache, experts[0].backbone
    views = {view for expert in experts for view in expert.views}

    def front(inputs: Tensors) -> Tensors:
        pixels = inputs[IMAGE].permute(2, 0, 1)[None]
        hidden = backbone.shared(pixels)
        return {PIXELS: pixels, HIDDEN: hidden, **frozen_features(backbone, pixels, hidden, views)}

    shape = backbone.image_size, backbone.image_size, 3
    image = {IMAGE: torch.randint(256, shape, generator=torch.Generator(), dtype=torch.uint8)}
    example = dict(front(image))
    example[FINAL] = backbone.later(example[HIDDEN])
    progress(STAGE, 0, len(experts))
    _compile(parts, parts.front, front, image, networks_behind(backbone, views))

    pairs, kinds = zip(parts.experts, experts, strict=True), set()
    for stored, expert in track(pairs, STAGE, len(experts), progress):
        later = _Later(expert.network.unpack().settled(backbone), backbone)
        # An adapter with a value for every weight is too large to be handed in with each image.
        given = later.adapter_tensors() if later.adapter.has_rank else {}
        shapes = repr([expert.adapter, *((name, *t.shape) for name, t in given.items())])
        kind = hashlib.sha256(shapes.encode()).hexdigest() if given else expert.network.key
        start = {later.start: example[later.start]}
        if kind not in kinds:
            _compile(parts, parts.network(kind), later.given, start | given, later)
            kinds.add(kind)
        if not cache.load(path := parts.expert(stored), Recorded.load):
            arrays = {name: tensor.contiguous().numpy() for name, tensor in given.items()}
            with cache.writing(path) as draft:
                Recorded(record(partial(_verdict, expert), example), kind, arrays).save(draft)

    with cache.writing(parts.router) as draft:
        Recorded(record(partial(_shortlist, Router(experts)), example)).save(draft)


def _verdict(expert: Expert, features: Tensors) -> Tensors:
    return expert.answer(dict(features))._asdict()


def _shortlist(router: Router, features: Tensors) -> Tensors:
    candidates, costs = router.shortlist(dict(features))
    return {"candidates": candidates, "costs": costs, "is_open": router.is_open(costs)}


class _Later(nn.Module):
    """All that an adapter reaches, with its tensors as inputs, so that one graph serves many."""

    adapter: Adapter

    def __init__(self, adapter: Adapter, backbone: Backbone) -> None:
        super().__init__()
        self.view = adapter.attach(backbone)
        self.start = HIDDEN if adapter.reach == "later" else PIXELS
        vars(self)["adapter"] = adapter  # not as a child, which would give each tensor two paths

    def forward(self, x: Tensor) -> Tensor:
        return self.adapter.entry(self.view)(x)

    def adapter_tensors(self) -> dict[str, Tensor]:
        own = {*self.adapter.parameters(), *self.adapter.buffers()}
        tensors = chain(self.named_parameters(), self.named_buffers())
        return {ADAPTER + path: tensor.detach() for path, tensor in tensors if tensor in own}

    def given(self, inputs: Tensors) -> Tensors:
        tensors = {name.removeprefix(ADAPTER): tensor for name, tensor in inputs.items()}
        x = tensors.pop(self.start)
        return {FINAL: torch.func.functional_call(self, tensors, x)}


def _compile(
    parts: Parts,
    path: Path,
    function: Callable[[Tensors], Tensors],
    inputs: Tensors,
    network: nn.Module,
) -> None:
    if not parts.cache.load(path, open_graph):
        from budwood.export.tracing import Tracer  # slow to import, and seldom needed

        graph = Tracer(parts.int8).whole(function, inputs, network)
        with parts.cache.writing(path) as draft:
            open_graph(graph.SerializeToString(), optimised=draft)
