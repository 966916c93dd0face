"""`Ensemble.answer`, by the graph in ONNX Runtime."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from budwood.engine.cache import Array
from budwood.engine.graph import Graph
from budwood.engine.linking import Linker
from budwood.engine.protos import (
    declared,
)
from budwood.experts.answers import Answer


class Engine:
    """Any number of threads may ask it."""

    def __init__(self, linker: Linker, int8: bool) -> None:
        self._classes = {expert.name: list(expert.classes) for expert in linker.experts}
        image = declared("image", np.uint8, [linker.size, linker.size, 3])
        inputs = image, declared("asked", np.int64, [])
        graph = Graph()
        self._run = graph.session(inputs, linker.answer(graph, "image", "asked", int8))

    def answer(self, images: Sequence[Array], task: str | None, threads: int) -> list[Answer]:
        """For images shaped (size, size, 3). Each goes alone, so its batch has no say at all."""
        names = list(self._classes)
        asked = np.array(-1 if task is None else names.index(task))

        def one(image: Array) -> Answer:
            found = self._run({"image": np.ascontiguousarray(image), "asked": asked})
            name, anomaly = names[found["task"]], float(found["anomaly"])
            classes, level = self._classes[name], float(found["unknown_level"])
            scores = found["probabilities"][: len(classes)]
            return Answer(name, classes, scores, level, None if math.isnan(anomaly) else anomaly)

        with ThreadPoolExecutor(threads, thread_name_prefix="budwood-predict") as pool:
            return list(pool.map(one, images))
