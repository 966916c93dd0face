"""The steps of `Ensemble.answer` for one image, each of which is traced to a piece of its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from budwood.backbones import Backbone
from budwood.engine.pieces import HIDDEN, IMAGE, INSPECTOR, PATCHES, PIXELS, SIGN
from budwood.engine.tracing import Tensors
from budwood.experts.acceptance import Limits
from budwood.experts.expert import Expert
from budwood.experts.network import PLAIN, Network
from budwood.experts.routing.router import Router, signs_of
from budwood.experts.views import FINAL, frozen_features
from budwood.store import ExpertRecord
from budwood.store.ensemble import expert_of
from budwood.subjects.finder import Finder
from budwood.subjects.view import View


def front(backbone: Backbone, given: Tensors, _: Tensors, *, views: Sequence[str]) -> Tensors:
    pixels = given[IMAGE].permute(2, 0, 1)[None]
    hidden = backbone.shared(pixels)
    return {PIXELS: pixels, HIDDEN: hidden, **frozen_features(backbone, pixels, hidden, views)}


def route(backbone: Backbone, features: Tensors, table: Tensors) -> Tensors:
    candidates, costs = Router(table=table).shortlist(dict(features))
    return {"candidates": candidates[0], "costs": costs[0]}


def later(
    backbone: Backbone, given: Tensors, learned: Tensors, *, adapter: str, ranks: Mapping[str, Any]
) -> Tensors:
    fixed = {name: torch.tensor(rank, dtype=torch.int32) for name, rank in ranks.items()}
    files = _by_file({**learned, **fixed})
    network = Network(backbone, (FINAL,), adapter, files.get("adapter"), files.get("base"))
    return {FINAL: network.features(given[HIDDEN], given[PIXELS])}


def head(backbone: Backbone, features: Tensors, learned: Tensors, **kind: Any) -> Tensors:
    expert = _expert(backbone, learned, kind)
    signs = {SIGN + name: sign for name, sign in signs_of(expert).items()}
    return _first(expert.answer(dict(features))) | signs


def patches(backbone: Backbone, given: Tensors, _: Tensors) -> Tensors:
    return {PATCHES: backbone.patch_features(given[HIDDEN])}


def inspect(backbone: Backbone, given: Tensors, learned: Tensors, **kind: Any) -> Tensors:
    expert = _expert(backbone, learned, kind)
    assert expert.inspector is not None
    return _first(expert.inspector.judge(given[PATCHES], expert.answer(dict(given)).probabilities))


def find(backbone: Any, given: Tensors, learned: Tensors) -> Tensors:
    boxes, presence = Finder(**learned).look(View.of(backbone, given[IMAGE]))
    return {"boxes": boxes, "presence": presence}


def accept(backbone: Backbone, given: Tensors, _: Tensors) -> Tensors:
    limits: Any = Limits(*given["limits"].unbind())  # type: ignore[arg-type]
    return {"accepted": limits.admit(given["score"], given["anomaly"], given["unknown_level"])}


def _expert(backbone: Backbone, learned: Tensors, kind: Mapping[str, Any]) -> Expert:
    """It has no name and no classes, so that none can leave a mark on the trace."""
    files = _by_file(learned)
    normal = "" if INSPECTOR in files else None
    record = ExpertRecord.model_construct(name="", adapter=PLAIN, classes={}, normal=normal, **kind)
    return expert_of(record, files, backbone)


def _first(batch: Any) -> dict[str, torch.Tensor]:
    return {name: rows[0] for name, rows in batch._asdict().items()}


def _by_file(learned: Tensors) -> dict[str, dict[str, torch.Tensor]]:
    files: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for path, tensor in learned.items():
        file, _, name = path.partition(":")
        files[file][name] = tensor
    return dict(files)
