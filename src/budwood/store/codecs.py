"""How each part of an expert becomes the tensors of one file, and comes back.

Files name a class by its index, so that renaming one rewrites none of them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from budwood.config import DIGEST_BYTES
from budwood.errors import ModelError
from budwood.experts.heads.head import Head
from budwood.experts.heads.settings import Settings
from budwood.experts.heads.unknown import ClassMeans, UnknownDetector
from budwood.experts.inspection.inspector import Examples, Inspector, codes_of, patches_of
from budwood.experts.memory.marks import Marks
from budwood.experts.memory.rows import DOMAIN, Quantised, Rows
from budwood.experts.memory.sums import Sums
from budwood.experts.routing.density import Density
from budwood.experts.views import CONTENT, ROUTING

Tensors = Mapping[str, Tensor]
Classes = Sequence[str]


class Codec(NamedTuple):
    """The attribute is a mapping by key if the role has several files, and lazy if for learning."""

    attribute: str  # of `Expert`
    encode: Callable[[Any, Classes], Tensors]
    decode: Callable[[Tensors, Classes], Any]


def _as_they_are(tensors: Tensors, _: Classes) -> Tensors:
    return tensors


def _converted(optional: Mapping[str, Any], **ways: Callable[[Any], Tensor]) -> dict[str, Tensor]:
    """Those of the named tensors that are there, each in its own way."""
    return {name: way(x) for name, way in ways.items() if (x := optional.get(name)) is not None}


def _flat(by_view: Mapping[str, Tensors]) -> dict[str, Tensor]:
    return {f"{view}.{name}": x for view, own in by_view.items() for name, x in own.items()}


def _by_view(tensors: Tensors) -> dict[str, dict[str, Tensor]]:
    """In the order of their names, since a file's own order may vary."""
    views: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for view, dot, name in (path.partition(".") for path in sorted(tensors)):
        if dot:
            views[view][name] = tensors[f"{view}.{name}"]
    return views


def _encode_head(head: Head, _: Classes) -> Tensors:
    views = {
        view: {"centre": centre, "weights": head.weights[view].half(), "unit": head.units[view]}
        for view, centre in head.centres.items()
    }
    return _flat(views) | {"bias": head.bias}


def _decode_head(tensors: Tensors, _: Classes) -> Head:
    views = _by_view(tensors).items()
    parts = ({v: own[name].float() for v, own in views} for name in ("centre", "weights", "unit"))
    centres, weights, units = parts
    return Head(centres, weights, units, tensors["bias"])


def _encode_settings(settings: Settings, classes: Classes) -> Tensors:
    sides = {"apart": settings.apart, "trust": settings.trust}
    return {**_encode_head(settings.sturdy, classes), **sides}


def _decode_settings(tensors: Tensors, classes: Classes) -> Settings:
    return Settings(tensors["apart"], _decode_head(tensors, classes), tensors["trust"])


def _encode_density(density: Density, _: Classes) -> Tensors:
    return vars(density) | {"axes": density.axes.half()}


def _decode_density(tensors: Tensors, _: Classes) -> Density:
    return Density(**{**tensors, "axes": tensors["axes"].float()})


def _encode_detector(detector: UnknownDetector, _: Classes) -> Tensors:
    views = {v: vars(own) | {"means": own.means.half()} for v, own in detector.classes.items()}
    return _flat(views) | {name: getattr(detector, name) for name in ("usual", "spread", "knots")}


def _decode_detector(tensors: Tensors, _: Classes) -> UnknownDetector:
    views = _by_view(tensors)
    classes = {
        view: ClassMeans(views[view]["means"].float(), views[view]["deviations"])
        for view in CONTENT
        if view in views
    }
    return UnknownDetector(classes, tensors["usual"], tensors["spread"], tensors["knots"])


def _encode_inspector(inspector: Inspector, classes: Classes) -> Tensors:
    return {
        **_encode_head(inspector.head, classes),
        "normal": torch.tensor(inspector.normal, dtype=torch.int32),
        "good": codes_of(inspector.good),
        "defects": codes_of(inspector.defects),
        "targets": inspector.targets.int(),
        "scale": inspector.scale,
        "knots": inspector.knots,
        **_converted(vars(inspector), regions=codes_of, region_weight=Tensor.float),
    }


def _decode_inspector(tensors: Tensors, classes: Classes) -> Inspector:
    if not all(len(tensors[bank]) for bank in ("good", "regions") if bank in tensors):
        raise ModelError("The model is damaged: a normal class has no patches.")
    good, defects = patches_of(tensors["good"]), patches_of(tensors["defects"])
    head, scale, knots = _decode_head(tensors, classes), tensors["scale"], tensors["knots"]
    normal: Any = tensors["normal"].item()  # Unlike `int`, this can be traced.
    regions = _converted(tensors, regions=patches_of, region_weight=Tensor.float)
    return Inspector(
        normal, good, defects, tensors["targets"].long(), head, scale, knots, **regions
    )


def _encode_examples(examples: Examples, _: Classes) -> Tensors:
    return {
        "good": _encode_digests(examples.good),
        "owners": examples.owners.int(),
        "digests": _encode_digests(examples.digests),
        "codes": examples.codes,
        "spot_size": torch.tensor(examples.spot_size, dtype=torch.int32),
        **_converted(
            examples._asdict(),
            scenes=Tensor.int,
            region_owners=Tensor.int,
            region_codes=Tensor.char,
        ),
    }


def _decode_examples(tensors: Tensors, _: Classes) -> Examples:
    good, digests = _decode_digests(tensors["good"]), _decode_digests(tensors["digests"])
    owners, spot_size = tensors["owners"].long(), int(tensors["spot_size"])
    regions = _converted(
        tensors, scenes=Tensor.long, region_owners=Tensor.long, region_codes=Tensor.char
    )
    return Examples(good, owners, digests, tensors["codes"], spot_size, **regions)


def _encode_rows(rows: Rows, classes: Classes) -> Tensors:
    changed = sum(steps for _, steps in rows.changes.values()).nonzero()[:, 0]  # type: ignore[union-attr]
    views = {
        view: own._asdict()
        | {f"change_{name}": x[changed] for name, x in rows.changes[view]._asdict().items()}
        for view, own in rows.features.items()
    }
    labels = _encode_labels(rows.labelled, classes)
    return {**labels, **_flat(views), "statuses": rows.statuses, "changed": changed.int()}


def _decode_rows(tensors: Tensors, classes: Classes) -> Rows:
    features, changes = {}, {}
    for view, own in _by_view(tensors).items():
        features[view] = Quantised(own["codes"], own["steps"])
        changes[view] = Quantised(*map(torch.zeros_like, features[view]))
        changes[view].codes[tensors["changed"]] = own["change_codes"]
        changes[view].steps[tensors["changed"]] = own["change_steps"]
    return Rows(*_digests_and_labels(tensors, classes), tensors["statuses"], features, changes)


def _encode_folded(folded: Mapping[str, Sums], classes: Classes) -> Tensors:
    views = {ROUTING: _encode_sums(folded[ROUTING].over([DOMAIN]))}
    for view in folded.keys() - {ROUTING}:
        counts = folded[view].counted()
        places = [place for place, name in enumerate(classes) if counts[name] > 0]
        views[view] = _encode_sums(folded[view].over([classes[place] for place in places]))
        views[view]["targets"] = torch.tensor(places, dtype=torch.int32)
    return _flat(views)


def _decode_folded(tensors: Tensors, classes: Classes) -> Mapping[str, Sums]:
    def names(view: str) -> Classes:
        if view == ROUTING:
            return [DOMAIN]
        return [classes[place] for place in tensors[f"{view}.targets"].tolist()]

    return {view: decode_sums(own, names(view)) for view, own in _by_view(tensors).items()}


def _encode_sums(sums: Sums) -> dict[str, Tensor]:
    scatter, rows = sums.scatter[_upper(len(sums.scatter))], torch.tensor(sums.rows)
    return {"counts": sums.counts, "totals": sums.totals, "scatter": scatter, "rows": rows}


def decode_sums(tensors: Tensors, classes: Classes) -> Sums:
    counts, totals, width = tensors["counts"], tensors["totals"], tensors["totals"].shape[1]
    upper = torch.zeros(width, width).masked_scatter_(_upper(width), tensors["scatter"])
    return Sums(tuple(classes), counts, totals, upper + upper.triu(1).T, int(tensors["rows"]))


def _encode_marks(marks: Marks, _: Classes) -> Tensors:
    return {"digests": _encode_digests(marks.digests), "marks": marks.marks}


def _decode_marks(tensors: Tensors, _: Classes) -> Marks:
    if len(tensors["marks"]) > len(tensors["digests"]):
        raise ModelError("The model is damaged: it has more marks than images.")
    return Marks(_decode_digests(tensors["digests"]), tensors["marks"])


def _encode_labels(labels: Mapping[bytes, str], classes: Classes) -> Tensors:
    places = {name: place for place, name in enumerate(classes)}
    targets = torch.tensor([places[label] for label in labels.values()], dtype=torch.int32)
    return {"digests": _encode_digests(labels), "targets": targets}


def decode_labels(tensors: Tensors, classes: Classes) -> dict[bytes, str]:
    return dict(zip(*_digests_and_labels(tensors, classes), strict=True))


def _digests_and_labels(tensors: Tensors, classes: Classes) -> tuple[list[bytes], list[str]]:
    labels = [classes[target] for target in tensors["targets"].tolist()]
    return _decode_digests(tensors["digests"]), labels


def _encode_digests(digests: Iterable[bytes]) -> Tensor:
    return torch.tensor(np.frombuffer(b"".join(digests), np.uint8).reshape(-1, DIGEST_BYTES))


def _decode_digests(digests: Tensor) -> list[bytes]:
    joined = digests.numpy().tobytes()
    return [joined[at : at + DIGEST_BYTES] for at in range(0, len(joined), DIGEST_BYTES)]


def _upper(width: int) -> Tensor:
    return torch.ones(width, width, dtype=torch.bool).triu_()


# By the path of each role in roles.py.
CODECS = {
    "inference/heads": Codec("head", _encode_head, _decode_head),
    "inference/settings": Codec("settings", _encode_settings, _decode_settings),
    "inference/detector": Codec("detector", _encode_detector, _decode_detector),
    "inference/descriptor": Codec("density", _encode_density, _decode_density),
    "inference/adapter": Codec("weights", _as_they_are, _as_they_are),
    "inference/inspector": Codec("inspector", _encode_inspector, _decode_inspector),
    "learning/examples": Codec("examples", _encode_examples, _decode_examples),
    "learning/rows": Codec("rows", _encode_rows, _decode_rows),
    "learning/folded": Codec("folded", _encode_folded, _decode_folded),
    "learning/picture": Codec("pictures", lambda x, _: {"jpeg": x}, lambda x, _: x["jpeg"]),
    "learning/marks": Codec("marks", _encode_marks, _decode_marks),
    "ledger/": Codec("index", _encode_labels, decode_labels),
}
