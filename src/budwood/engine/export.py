"""The graph for a batch, and the files that go with it, for programs that have no budwood."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from importlib.resources import files
from pathlib import Path

import numpy as np

from budwood import atomic
from budwood.config import DEFAULT_UNKNOWN_RATE
from budwood.data import pixels_code
from budwood.engine.graph import Graph, Values, declared_only
from budwood.engine.int8 import halve
from budwood.engine.linking import Bound, Linker, Placing
from budwood.engine.protos import (
    ModelProto,
    TensorProto,
    declared,
)
from budwood.errors import BudwoodError
from budwood.experts.acceptance import NEVER, Limits
from budwood.wording import cause

FORMAT = 1
WEIGHTS, GRAPH, FINDER, LABELS, EXAMPLE = FILES = (
    "model.onnx.data",
    "model.onnx",
    "finder.onnx",
    "labels.json",
    "example.py",
)
MOST_BYTES_INSIDE = 1_900_000_000  # protobuf stops at 2 GB
OUTPUTS = {
    "task": np.int64,
    "label": np.int64,
    "scores": np.float32,
    "unknown": np.bool_,
    "unknown_level": np.float32,
    "anomaly": np.float32,
    "accepted": np.bool_,
}

TaskLimits = Sequence[Sequence[Limits | None]]  # by task and class; None if not calibrated


def write(
    folder: Path,
    link: Callable[[], Linker],
    limits: TaskLimits,
    labels: Mapping[str, object],
    int8: bool,
    finder: Callable[[Graph], ModelProto] | None = None,
) -> None:
    """Nothing of an earlier export is replaced until every new file is whole."""
    try:
        _require_room(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for leftover in folder.glob(f"{atomic.UNFINISHED}*/"):  # of an export that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=atomic.UNFINISHED, dir=folder) as name:
            draft, graph = Path(name), Graph()
            save(_for_batches(graph, link(), limits, int8), graph, draft / GRAPH)
            if finder:
                save(finder(graph := Graph()), graph, draft / FINDER)
            described = json.dumps({"budwood_export": FORMAT, **labels}, indent=1)
            (draft / LABELS).write_text(described + "\n")
            (draft / EXAMPLE).write_text(_example(), encoding="utf-8")
            for name in FILES:
                if not (draft / name).exists():
                    (folder / name).unlink(missing_ok=True)
            for file in list(draft.iterdir()):
                atomic.move(file, folder / file.name)
    except OSError as error:
        raise BudwoodError(f"Cannot write to {folder}: {cause(error)}.") from error


def _for_batches(graph: Graph, linker: Linker, limits: TaskLimits, int8: bool) -> ModelProto:
    """One image at a time, so that its batch has no say in its answer."""

    def one_image(index: str) -> Values:
        found = dict(linker.answer(graph, graph.add("Gather", "pixels", index), None, int8))
        found["scores"] = found.pop("probabilities")
        found["label"] = graph.place_of_greatest(found["scores"])
        most_level = np.float32(1 - DEFAULT_UNKNOWN_RATE)
        found["unknown"] = graph.add("Greater", found["unknown_level"], most_level)
        if any(map(any, limits)):
            found |= _accepted(graph, linker, limits, found)
        return {name: x for name, x in found.items() if linker.inspectors or name != "anomaly"}

    results = graph.repeat(graph.add("Gather", graph.add("Shape", "pixels"), 0), one_image)
    if int8:
        halve(graph)
    classes = max(map(len, limits))
    outputs = {
        results[name]: declared(name, kind, ["images", classes] if name == "scores" else ["images"])
        for name, kind in OUTPUTS.items()
        if name in results
    }
    pixels = declared("pixels", np.uint8, ["images", linker.size, linker.size, 3])
    return graph.model([pixels], outputs)


def _accepted(graph: Graph, linker: Linker, limits: TaskLimits, found: Values) -> Values:
    """A task that is not calibrated accepts nothing."""
    table = np.array([astuple(each or NEVER) for own in limits for each in own], np.float32)
    first = graph.add("Gather", np.cumsum([0, *map(len, limits)]), found["task"])
    anomaly = found["anomaly"]
    inputs = {
        "limits": graph.add("Gather", table, graph.add("Add", first, found["label"])),
        "score": graph.add("Gather", found["scores"], found["label"]),
        "anomaly": graph.add("Where", graph.add("IsNaN", anomaly), np.float32(0), anomaly),
        "unknown_level": found["unknown_level"],
    }
    shapes = {name: [table.shape[1]] if name == "limits" else [] for name in inputs}
    piece = linker.pieces.get("accept", shapes, {})
    return Placing(graph, int8=False).paste(Bound.of(piece, {}), inputs)


def save(model: ModelProto, graph: Graph, path: Path) -> None:
    large = [(each, graph.constants[each.name]) for each in declared_only(model)]
    for tensor, _ in large:
        tensor.ClearField("external_data")
    if sum(array.nbytes for _, array in large) <= MOST_BYTES_INSIDE:
        for tensor, array in large:
            tensor.data_location, tensor.raw_data = TensorProto.DEFAULT, array.tobytes()
    else:
        with Path(f"{path}.data").open("wb") as file:
            for tensor, array in large:
                place = {
                    "location": f"{path.name}.data",
                    "offset": file.tell(),
                    "length": array.nbytes,
                }
                file.write(array.data)
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())


def _example() -> str:
    """With budwood's own code for reading images and for tiles in place of its imports."""
    example = files(__package__).joinpath(EXAMPLE).read_text("utf-8")
    tiling = files("budwood.subjects").joinpath("geometry.py").read_text("utf-8").split('"""', 2)[2]
    example = re.sub(r"from budwood\.subjects.*", lambda _: tiling, example)
    return re.sub(r"from budwood\.data import .*", lambda _: pixels_code(), example)


def _require_room(folder: Path) -> None:
    taken = [name for name in FILES if (folder / name).exists()]
    if taken and not (LABELS in taken and b'"budwood_export"' in (folder / LABELS).read_bytes()):
        raise BudwoodError(
            f"{folder} holds {taken[0]}, which is from no earlier export and will not be "
            "replaced. Choose another folder."
        )
