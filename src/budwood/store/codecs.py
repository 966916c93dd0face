"""How each part of an expert becomes the tensors of one file, and comes back.

Files name a class by its index, so that renaming one rewrites none of them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from budwood.config import DIGEST_BYTES
from budwood.experts.head import RidgeHead
from budwood.experts.holdout import Rows
from budwood.experts.router import Density
from budwood.experts.statistics import DOMAIN
from budwood.experts.sums import Sums
from budwood.experts.unknown import UnknownDetector

Tensors = Mapping[str, Tensor]
Classes = Sequence[str]


class Codec(NamedTuple):
    """The attribute is a mapping by key if the role has several files, and lazy if for learning."""

    attribute: str  # of `Expert`
    encode: Callable[[Any, Classes], Tensors]
    decode: Callable[[Tensors, Classes], Any]


def _as_they_are(tensors: Tensors, _: Classes) -> Tensors:
    return tensors


def _encode_head(head: RidgeHead, _: Classes) -> Tensors:
    factors = torch.tensor([head.unit, head.inverse_temperature])
    return {"weights": head.weights.half(), "bias": head.bias, "factors": factors}


def _decode_head(tensors: Tensors, _: Classes) -> RidgeHead:
    unit, inverse_temperature = tensors["factors"].tolist()
    return RidgeHead(tensors["weights"].float(), unit, tensors["bias"], inverse_temperature)


def _encode_density(density: Density, _: Classes) -> Tensors:
    return vars(density) | {"axes": density.axes.half(), "images": torch.tensor(density.images)}


def _decode_density(tensors: Tensors, _: Classes) -> Density:
    mean, scale, variances = tensors["mean"], tensors["scale"], tensors["variances"]
    return Density(mean, scale, tensors["axes"].float(), variances, int(tensors["images"]))


def _encode_detector(detector: UnknownDetector, _: Classes) -> Tensors:
    return vars(detector) | {"directions": detector.directions.half()}


def _decode_detector(tensors: Tensors, _: Classes) -> UnknownDetector:
    return UnknownDetector(tensors["directions"].float(), tensors["usual"], tensors["spread"])


def _encode_sums(sums: Sums, _: Classes) -> Tensors:
    scatter, rows = sums.scatter[_upper(len(sums.scatter))], torch.tensor(sums.rows)
    return {"counts": sums.counts, "totals": sums.totals, "scatter": scatter, "rows": rows}


def _decode_sums(tensors: Tensors, classes: Classes) -> Sums:
    counts, totals, width = tensors["counts"], tensors["totals"], tensors["totals"].shape[1]
    upper = torch.zeros(width, width).masked_scatter_(_upper(width), tensors["scatter"])
    return Sums(tuple(classes), counts, totals, upper + upper.triu(1).T, int(tensors["rows"]))


def _encode_rows(rows: Rows, classes: Classes) -> Tensors:
    labels = _encode_labels(rows.labelled, classes, torch.int64)
    return {**labels, "features": rows.features, "summaries": rows.routing}


def _decode_rows(tensors: Tensors, classes: Classes) -> Rows:
    return Rows(*_digests_and_labels(tensors, classes), tensors["features"], tensors["summaries"])


def _encode_prototypes(prototypes: Tensors, classes: Classes) -> Tensors:
    return {str(at): prototypes[name] for at, name in enumerate(classes) if name in prototypes}


def _decode_prototypes(tensors: Tensors, classes: Classes) -> Tensors:
    return {classes[int(at)]: prototype for at, prototype in tensors.items()}


def _encode_labels(
    labels: Mapping[bytes, str], classes: Classes, dtype: torch.dtype = torch.int32
) -> Tensors:
    places = {name: place for place, name in enumerate(classes)}
    digests = np.frombuffer(b"".join(labels), np.uint8).reshape(-1, DIGEST_BYTES)
    targets = torch.tensor([places[label] for label in labels.values()], dtype=dtype)
    return {"digests": torch.tensor(digests), "targets": targets}


def _decode_labels(tensors: Tensors, classes: Classes) -> dict[bytes, str]:
    return dict(zip(*_digests_and_labels(tensors, classes), strict=True))


def _digests_and_labels(tensors: Tensors, classes: Classes) -> tuple[list[bytes], list[str]]:
    joined = tensors["digests"].numpy().tobytes()
    digests = [joined[at : at + DIGEST_BYTES] for at in range(0, len(joined), DIGEST_BYTES)]
    return digests, [classes[target] for target in tensors["targets"].tolist()]


def _upper(width: int) -> Tensor:
    return torch.ones(width, width, dtype=torch.bool).triu_()


# By the path of each role in roles.py.
CODECS = {
    "inference/head": Codec("head", _encode_head, _decode_head),
    "inference/descriptor": Codec("density", _encode_density, _decode_density),
    "inference/unknown": Codec("detector", _encode_detector, _decode_detector),
    "inference/adapter": Codec("weights", _as_they_are, _as_they_are),
    "learning/features": Codec("feature_sums", _encode_sums, _decode_sums),
    "learning/summaries": Codec(
        "routing_sums", _encode_sums, lambda tensors, _: _decode_sums(tensors, [DOMAIN])
    ),
    "learning/held": Codec("held_out", _encode_rows, _decode_rows),
    "learning/sketches": Codec("prototypes", _encode_prototypes, _decode_prototypes),
    "ledger/": Codec("index", _encode_labels, _decode_labels),
}
