"""Which cached files a revision's experts need, and how each kind is stored."""

import json
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import onnxruntime
from safetensors import safe_open
from safetensors.numpy import save_file

from budwood.compiled.cache import Cache
from budwood.compiled.replay import Arrays, Program
from budwood.store import ExpertRecord, Manifest

IMAGE = "image"
PIXELS, HIDDEN = "pixels", "hidden"  # what the later blocks may start from
ADAPTER = "adapter "  # before the names of an adapter's tensors


@dataclass(frozen=True)
class Parts:
    cache: Cache
    manifest: Manifest
    experts: Sequence[ExpertRecord]  # those that are asked
    int8: bool

    @property
    def front(self) -> Path:
        """A graph from an image to the shared blocks' output and the frozen views."""
        views = {json.dumps([expert.views, expert.companion]) for expert in self.experts}
        return self.network(sorted(views))

    def network(self, kind: object) -> Path:
        """A graph of the later blocks, for all adapters of a kind."""
        runtime = onnxruntime.__version__, platform.machine()
        return self.cache.path("onnx", self._backbone, kind, self.int8, runtime)

    @property
    def router(self) -> Path:
        return self.cache.path("router", [self.expert(each).name for each in self.experts])

    def expert(self, record: ExpertRecord) -> Path:
        files = record.inference | self.manifest.contents.shared
        hashes = {name: file.sha256 for name, file in files.items()}
        return self.cache.path("expert", self._backbone, record.adapter, record.views, hashes)

    @property
    def _backbone(self) -> object:
        backbone = self.manifest.backbone
        assert backbone is not None
        return backbone.fingerprint, backbone.configuration, self.manifest.image_size


class Recorded(NamedTuple):
    """A router, or an expert: its head, and what its network is given beside the image."""

    program: Program
    network: str = ""  # its kind
    adapter: Arrays = {}

    def save(self, path: Path) -> None:
        metadata = {"program": self.program.to_json(), "network": self.network}
        save_file({**self.program.constants, **self.adapter}, path, metadata)

    @classmethod
    def load(cls, path: Path) -> "Recorded":
        with safe_open(path, "np") as file:
            metadata = file.metadata()
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        adapter = {name: arrays.pop(name) for name in list(arrays) if name.startswith(ADAPTER)}
        program = Program.from_json(metadata["program"], arrays)
        return cls(program, metadata["network"], adapter)


def open_graph(graph: Path | bytes, optimised: Path | None = None) -> onnxruntime.InferenceSession:
    """On one thread: images side by side fill the cores better, and never wait for each other."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if optimised:
        options.optimized_model_filepath = str(optimised)
        # The level above this one lays out weights for one processor.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
