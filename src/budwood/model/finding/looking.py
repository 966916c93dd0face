"""A revision's finder, ready to look: in torch or, when it is to be fast, through ONNX."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch

from budwood.backbones import fast_precision
from budwood.data import Box, Frame
from budwood.engine.cache import Cache
from budwood.errors import BudwoodError, ModelError
from budwood.model.asking.compiling import cache_for
from budwood.model.finding import stored
from budwood.model.finding.learning import finder_backbone
from budwood.model.repository import Repository
from budwood.store import Manifest
from budwood.subjects import geometry
from budwood.subjects.finder import Finder
from budwood.subjects.geometry import Array, Look
from budwood.subjects.view import View

if TYPE_CHECKING:
    from budwood.engine.graph import Graph
    from budwood.engine.linking import Bound


@dataclass(frozen=True)
class Looker:
    repository: Repository
    manifest: Manifest
    finder: Finder
    size: int
    depth: int

    @classmethod
    def of(cls, repository: Repository, manifest: Manifest, task: str | None) -> Self | None:
        if not (classes := manifest.findable(task)):
            return None
        assert manifest.finder is not None
        memory = stored.memory_of(manifest.finder.without_sums())
        depth = max(memory.kinds[name].depth for name in classes)
        return cls(repository, manifest, memory.finder(classes), memory.size, depth)

    def boxes(self, frame: Frame, look: Look) -> Iterator[Box]:
        boxes, presence = geometry.search(frame.image, look, self.size, self.depth)
        for edges, score in zip(boxes.tolist(), presence.tolist(), strict=True):
            yield Box.of(edges, None, score)

    def in_torch(self, fast: bool = False) -> Look:
        backbone = finder_backbone(self.repository, self.manifest, self.size)

        @torch.no_grad()
        def look(pixels: Array) -> Sequence[Array]:
            with fast_precision(backbone.device) if fast else nullcontext():
                view = View.of(backbone, torch.from_numpy(pixels))
            try:
                return [each.numpy() for each in self.finder.look(view)]
            except RuntimeError as error:
                raise ModelError("The model is damaged: its finder fits no backbone.") from error

        return look

    def quickest(self, fast: bool) -> Look:
        if fast and self.repository.device.type == "cpu" and (held := cache_for(self.manifest)):
            from budwood.engine import finding

            try:
                return finding.session(self.traced(held), self.size)
            except (BudwoodError, OSError) as error:
                logging.getLogger("budwood").warning(f"The finder runs in torch. {error}")
        return self.in_torch(fast)

    def exported(self, graph: "Graph", int8: bool) -> Any:
        from budwood.engine import finding

        try:
            traced = self.traced(cache_for(self.manifest))
        except OSError:  # An export needs no cache.
            traced = self.traced(None)
        return finding.exported(graph, traced, self.size, int8)

    def traced(self, held: Cache | None) -> "Bound":
        from budwood.engine import finding

        def backbone() -> torch.nn.Module:
            self.repository.progress("Tracing the finder to ONNX, which is needed once", 0, None)
            return finder_backbone(self.repository.twin("cpu"), self.manifest, self.size)

        record = self.manifest.backbone
        assert record is not None
        learned = {name: tensor.numpy() for name, tensor in self.finder._asdict().items()}
        identity = record.fingerprint, record.configuration
        return finding.bound(identity, backbone, held, learned, self.size)
