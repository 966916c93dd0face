"""The files of an expert of format 1, as the parts of today's.

They stay as they are until its head is solved again, as a promise holds only while they do.
"""

from collections.abc import Mapping
from typing import Any

import torch

from budwood.experts.format_one import NormalDetector
from budwood.experts.heads.head import Head
from budwood.experts.heads.unknown import ClassMeans
from budwood.experts.memory.rows import DOMAIN, Rows, Status
from budwood.experts.memory.sums import Sums
from budwood.experts.views import FINAL, ROUTING
from budwood.store import roles
from budwood.store.codecs import Classes, Tensors, decode_labels, decode_sums
from budwood.store.manifest import ExpertRecord
from budwood.store.tensors import TensorFile

HEAD, DETECTOR = "inference/head", "inference/unknown"


def attributes_of(record: ExpertRecord, parts: Mapping[str, Any]) -> dict[str, Any]:
    """`parts` has the tensors of format 1's files by path, and lazily those for learning."""
    head, unknown, classes = parts[HEAD], parts[DETECTOR], list(record.classes)
    (unit, sharpness), weights = head["factors"], head["weights"].float()
    centre, bias = torch.zeros(len(weights)), sharpness * head["bias"]
    means = {FINAL: ClassMeans(unknown["directions"].float(), torch.ones(len(weights)))}
    density = parts["inference/descriptor"]
    attributes: dict[str, Any] = {
        "head": Head({FINAL: centre}, {FINAL: weights}, {FINAL: sharpness * unit}, bias),
        "detector": NormalDetector(means, density, sharpness, unknown["usual"], unknown["spread"]),
    }

    def folded() -> dict[str, Sums]:
        final = decode_sums(parts["learning/features"](), classes)
        return {FINAL: final, ROUTING: decode_sums(parts["learning/summaries"](), [DOMAIN])}

    if record.ledger:
        attributes["rows"] = {"0": lambda: _rows(record, parts["learning/held"]())}
        attributes["folded"] = folded
    return attributes


def files_of(record: ExpertRecord, classes: Classes) -> dict[str, TensorFile]:
    """Those that only format 1 has. An expert without its sums may have forgotten classes."""
    files = {p: file for p, file in record.files().items() if roles.role_of(p, roles.FORMAT_ONE)}
    if list(record.classes) != classes:
        places = [list(record.classes).index(name) for name in classes]
        head, unknown = files[HEAD].load(), files[DETECTOR].load()
        narrow = {"weights": head["weights"][:, places], "bias": head["bias"][places]}
        files[HEAD] = TensorFile.of(head | narrow)
        files[DETECTOR] = TensorFile.of(unknown | {"directions": unknown["directions"][places]})
    return files


def _rows(record: ExpertRecord, held: Tensors) -> Rows:
    labels = decode_labels(held, list(record.classes))
    features = {FINAL: held["features"], ROUTING: held["summaries"]}
    # What augmentation changed is in the sums already.
    rows = Rows.of(labels, features, {view: torch.zeros_like(x) for view, x in features.items()})
    if "adapter" not in record.inference:
        return rows
    # It was trained without the lowest fifth of each class's hashes.
    spared = {name: max(1, count // 5) for name, count in record.classes.items()}
    trained = {digest for digest, rank in rows.ranks().items() if rank >= spared[labels[digest]]}
    return rows.marked(Status.TRAINED, trained)
