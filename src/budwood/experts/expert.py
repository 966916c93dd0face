"""One expert: an adapter, a head and a descriptor. It never changes; learning makes a new one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from torch import Tensor

from budwood.backbones import Backbone
from budwood.errors import ModelError
from budwood.experts import ledger
from budwood.experts.evidence import Evidence
from budwood.experts.network import Network
from budwood.heads import RidgeHead, UnknownDetector
from budwood.heads.unknown import signals
from budwood.routing import Descriptor
from budwood.store import ExpertRecord, TensorFile
from budwood.store.manifest import LEARNING


class Expert:
    """What prediction needs is read at once, and what only learning needs when it is asked for."""

    def __init__(self, record: ExpertRecord, backbone: Backbone, base: TensorFile | None) -> None:
        self.record = record
        self.name, self.classes = record.name, list(record.classes)
        files = record.inference
        adapter = files["adapter"].in_memory() if "adapter" in files else None
        base = base if record.adapter == "mask-rkr" else None  # others outlive an undone base
        self.network = Network(backbone, record.adapter, adapter, base)
        self.head = RidgeHead.from_tensors(files["head"].load())
        self.descriptor = Descriptor.from_tensors(files["descriptor"].load())
        self.detector = UnknownDetector.from_tensors(files["unknown"].load())

    @classmethod
    def solve(
        cls,
        name: str,
        network: Network,
        evidence: Evidence,
        *,
        tunable: bool,
        pages: list[TensorFile],
        sketches: TensorFile | None,
    ) -> Self:
        """The head and descriptor come from all the evidence, their calibration from its exam."""
        whole, exam, classes = evidence.whole(), evidence.exam, evidence.classes
        head, questions = whole.head(classes), exam.questions
        if questions:
            head = head.calibrated(exam.outputs, questions.targets(classes))
        held_out = signals(
            questions.features,
            exam.studied.features.over(classes).means,
            exam.outputs,
            exam.descriptor.distances(questions.summaries),
        )
        detector = UnknownDetector.fit(whole.features.over(classes).means, held_out)
        parts = {"head": head, "descriptor": whole.descriptor(), "unknown": detector}
        inference = {role: TensorFile.of(part.tensors()) for role, part in parts.items()}  # type: ignore[attr-defined]
        learning = {role: TensorFile.of(tensors) for role, tensors in evidence.tensors().items()}
        record = ExpertRecord(
            name=name,
            adapter=network.adapter_name,
            tunable=tunable,
            classes=evidence.counts,
            inference=inference | ({"adapter": network.file} if network.file else {}),
            learning=learning | ({"sketches": sketches} if sketches else {}),
            ledger=pages,
        )
        return cls(record, network.backbone, network.base)

    def answer(self, features: Tensor, summaries: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's probability for each class, and its unknown level."""
        outputs = self.head.outputs(features)
        levels = self.detector.levels(features, outputs, self.descriptor.distances(summaries))
        return self.head.probabilities(outputs), levels

    @property
    def can_learn(self) -> bool:
        """False for a task that came in a file without its sums."""
        return bool(self.record.learning)

    def require_sums(self) -> None:
        if not self.can_learn:
            raise ModelError(
                f"The task '{self.name}' was added without its sums, so it cannot learn more. "
                "Add it from a file packed with --with-sums, or make it again with --refit."
            )

    def evidence(self) -> Evidence:
        self.require_sums()
        tensors = {role: self.record.learning[role].load() for role in LEARNING}
        return Evidence.from_tensors(tensors, self.classes)

    def learned(self) -> dict[bytes, str]:
        return ledger.read(self.record.ledger, self.classes)

    def sketches(self) -> dict[str, Tensor]:
        file = self.record.learning.get("sketches")
        tensors = file.load() if file else {}
        return {self.classes[int(place)]: tensors[place] for place in sorted(tensors, key=int)}

    def sketched(self) -> set[str]:
        return set(self.sketches())

    def renamed(self, old: str, new: str) -> "Expert":
        classes = {new if name == old else name: n for name, n in self.record.classes.items()}
        record = self.record.model_copy(update={"classes": classes})
        return Expert(record, self.network.backbone, self.network.base)

    def narrowed(self, classes: list[str]) -> "Expert":
        """Just these classes, with no sums to solve again from: each keeps its outputs."""
        places, head = [self.classes.index(name) for name in classes], self.head
        head = replace(head, weights=head.weights[:, places], bias=head.bias[places])
        detector = replace(self.detector, directions=self.detector.directions[places])
        files = {
            "head": TensorFile.of(head.tensors()),
            "unknown": TensorFile.of(detector.tensors()),
        }
        counts = {name: self.record.classes[name] for name in classes}
        update = {"classes": counts, "inference": self.record.inference | files}
        return Expert(
            self.record.model_copy(update=update), self.network.backbone, self.network.base
        )

    def rebuilt(
        self, evidence: Evidence, labels: Mapping[bytes, str], sketches: Mapping[str, Tensor]
    ) -> "Expert":
        """Solved again after classes have gone or images have moved, under the same adapter."""
        classes = evidence.classes
        staying = {digest: label for digest, label in labels.items() if label in evidence.counts}
        return Expert.solve(
            self.name,
            self.network,
            evidence,
            tunable=self.record.tunable,
            pages=ledger.extended([], staying, classes),
            sketches=sketch_file(sketches, classes),
        )


def sketch_file(sketches: Mapping[str, Tensor], classes: tuple[str, ...]) -> TensorFile | None:
    tensors = {str(place): sketches[name] for place, name in enumerate(classes) if name in sketches}
    return TensorFile.of(tensors) if tensors else None
