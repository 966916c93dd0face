"""The views of an image that heads read. A new one is a file here, and an entry in the tables."""

from collections.abc import Collection, Iterable, Sequence

import torch
from torch import Tensor, nn

from budwood.backbones import Backbone
from budwood.backbones.companion import companion_of, has_companion
from budwood.config import PATCHES
from budwood.experts.views import centre, cnn, cnn_layout, colour, final, layout
from budwood.experts.views.view import Features as Features
from budwood.experts.views.view import Frozen

VIEWS = {each.VIEW.name: each.VIEW for each in (final, layout, cnn, cnn_layout, centre, colour)}
WITH_COMPANION = ("final", "cnn", "cnn_layout", "centre", "colour")
WITHOUT_COMPANION = ("final", "layout", "colour")

FINAL, CNN = final.VIEW.name, cnn.VIEW.name
ROUTING = "routing"  # Features that the router reads, and no head.
CONTENT = {name: view.content for name, view in VIEWS.items() if view.content}


def usual_views(backbone: Backbone) -> tuple[str, ...]:
    """Those of a new expert."""
    if backbone.name == PATCHES:
        return (FINAL,)
    return WITH_COMPANION if has_companion(backbone) else WITHOUT_COMPANION


def frozen_features(
    backbone: Backbone,
    pixels: Tensor,
    hidden: Tensor,
    views: Collection[str],
    maps: Sequence[Tensor] | None = None,
) -> Features:
    """The frozen ones of these views and the routing features, on the CPU.

    `hidden` is the shared blocks' output, and `maps` the companion's, if that is at hand.
    """
    features = {ROUTING: backbone.summary(hidden)}
    if maps is None:
        maps = companion_of(backbone)(pixels) if needs_companion(views) else []
    with (
        torch.autocast("cpu", enabled=False),
        torch.autocast(hidden.device.type, enabled=False),
    ):  # whatever the network's precision
        frozen = Frozen(backbone, pixels, hidden, [stage.flatten(2).float() for stage in maps])
        for name, view in VIEWS.items():
            if view.read and name in views:
                features[name] = view.read(frozen)
    return {name: rows.cpu() for name, rows in features.items()}


def needs_companion(views: Iterable[str]) -> bool:
    return any(VIEWS[name].needs_companion for name in views if name in VIEWS)


def networks_behind(backbone: Backbone, views: Collection[str]) -> nn.Module:
    return nn.ModuleList([backbone, *([companion_of(backbone)] if needs_companion(views) else [])])
