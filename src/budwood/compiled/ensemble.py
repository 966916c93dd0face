"""`Ensemble.answer`, from cached parts."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession

from budwood.compiled.cache import Part
from budwood.compiled.parts import IMAGE, Parts, Recorded, open_graph
from budwood.compiled.replay import Array, Arrays
from budwood.experts.answers import Answer


class CacheMissError(Exception):
    """A part has not been prepared, or is damaged."""


class CompiledEnsemble:
    def __init__(self, parts: Parts) -> None:
        def cached(path: Path, load: Callable[[Path], Part]) -> Part:
            if part := parts.cache.load(path, load):
                return part
            raise CacheMissError(path)

        self.manifest, self.records = parts.manifest, parts.experts
        self.router = cached(parts.router, Recorded.load).program
        self.experts = [cached(parts.expert(each), Recorded.load) for each in parts.experts]
        kinds = {expert.network for expert in self.experts}
        self.networks = {kind: _Graph(cached(parts.network(kind), open_graph)) for kind in kinds}
        self.front = _Graph(cached(parts.front, open_graph))

    def answer(self, images: Sequence[Array], threads: int) -> list[Answer]:
        """For images shaped (size, size, 3). Each goes alone, so its batch has no say at all."""
        with ThreadPoolExecutor(threads, thread_name_prefix="budwood-predict") as pool:
            return list(pool.map(self._answer, images))

    def _answer(self, image: Array) -> Answer:
        features = self.front({IMAGE: np.ascontiguousarray(image)})
        routed = {name: rows[0] for name, rows in self.router(features).items()}
        candidates, costs = (routed[name][routed["is_open"]] for name in ("candidates", "costs"))
        leader = self.experts[candidates[0]]
        features |= self.networks[leader.network]({**features, **leader.adapter})
        verdicts = {place: self.experts[place].program(features) for place in candidates}
        totals = costs + np.concatenate([verdict["doubt"] for verdict in verdicts.values()])
        _, place = min(zip(totals, candidates, strict=True))
        record, verdict = self.records[place], verdicts[place]
        probabilities, level = verdict["probabilities"][0], float(verdict["unknown_level"][0])
        return Answer(record.name, list(record.classes), probabilities, level)


class _Graph:
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self.inputs = [each.name for each in session.get_inputs()]
        self.outputs = [each.name for each in session.get_outputs()]

    def __call__(self, values: Arrays) -> dict[str, Array]:
        results = self.session.run(self.outputs, {name: values[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))
