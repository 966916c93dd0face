"""The files of an export."""

import json
import re
import shutil
import tempfile
from collections.abc import Container, Sequence
from importlib.resources import files
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

from budwood import atomic
from budwood.data import Preprocessing, pixels_code
from budwood.errors import BudwoodError
from budwood.experts.expert import Expert
from budwood.export.graph import build
from budwood.export.inspection import TaskLimits
from budwood.progress import Progress
from budwood.wording import cause

FORMAT = 1
WEIGHTS, GRAPH, LABELS, EXAMPLE = FILES = (
    "model.onnx.data",
    "model.onnx",
    "labels.json",
    "example.py",
)
MOST_BYTES_INSIDE = 1_900_000_000  # protobuf stops at 2 GB


def write(
    experts: Sequence[Expert],
    limits: TaskLimits,
    stale: Container[str],
    preprocessing: Preprocessing,
    folder: Path,
    int8: bool,
    progress: Progress,
) -> None:
    """Nothing of an earlier export is replaced until every new file is whole."""
    tasks = [
        {"name": expert.name, "classes": list(expert.classes)}
        | ({"normal": expert.normal} if expert.inspector else {})
        | ({"stale": expert.name in stale} if any(own) else {})
        for expert, own in zip(experts, limits, strict=True)
    ]
    labels = {
        "budwood_export": FORMAT,
        "image_size": preprocessing.size,
        "preprocessing": preprocessing.version,
        "range": preprocessing.value_range,
        "tasks": tasks,
    }
    try:
        _require_room(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for leftover in folder.glob(f"{atomic.UNFINISHED}*/"):  # of an export that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        model = build(experts, limits, int8, progress)
        with tempfile.TemporaryDirectory(prefix=atomic.UNFINISHED, dir=folder) as name:
            draft = Path(name)
            is_large = sum(t.ByteSize() for t in model.graph.initializer) > MOST_BYTES_INSIDE
            if is_large:
                for tensor in model.graph.initializer:
                    if tensor.ByteSize() > 1024:  # shapes must stay where inference can read them
                        set_external_data(tensor, WEIGHTS)
            onnx.save(model, draft / GRAPH)
            (draft / LABELS).write_text(json.dumps(labels, indent=1) + "\n")
            (draft / EXAMPLE).write_text(_example(), encoding="utf-8")
            if not is_large:
                (folder / WEIGHTS).unlink(missing_ok=True)
            for file in list(draft.iterdir()):
                atomic.move(file, folder / file.name)
    except OSError as error:
        raise BudwoodError(f"Cannot write to {folder}: {cause(error)}.") from error


def _example() -> str:
    """With budwood's own code for reading images in place of its import."""
    example = files(__package__).joinpath(EXAMPLE).read_text("utf-8")
    return re.sub(r"from budwood\.data import .*", lambda _: pixels_code(), example)


def _require_room(folder: Path) -> None:
    taken = [name for name in FILES if (folder / name).exists()]
    if taken and not (LABELS in taken and b'"budwood_export"' in (folder / LABELS).read_bytes()):
        raise BudwoodError(
            f"{folder} holds {taken[0]}, which is from no earlier export and will not be "
            "replaced. Choose another folder."
        )
