"""budwood's own method, as one that a model stores."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from budwood import config
from budwood.backbones import Backbone, batch_size_for
from budwood.backbones.patches import Patches
from budwood.config import PATCHES
from budwood.data import Decoded
from budwood.experts.answers import Answer, Outcome
from budwood.experts.inspection.normality import inspecting
from budwood.experts.lessons import assignment
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.policy import TrainingOptions
from budwood.model.backbones import Backbones, record_of
from budwood.model.methods.base import Ability, Method, Start, pixels_of
from budwood.progress import Progress
from budwood.store import BackboneRecord, Contents, Manifest, TensorFile
from budwood.store.ensemble import StoredEnsemble


class ExpertsMethod(Method):
    name = "experts"
    has_tasks = True
    backbone: Backbone
    normal: str | None = None  # the class of good parts, as a stream names it

    def __init__(self, stored: StoredEnsemble, record: BackboneRecord) -> None:
        self.stored, self.ensemble, self.backbone = (
            stored,
            stored.ensemble,
            stored.ensemble.backbone,
        )
        self.backbone_record = record.model_copy(update={"name": self.backbone.name})
        self.batch_size = batch_size_for(self.backbone)

    @classmethod
    def default_image_size(cls, backbones: Backbones) -> int | None:
        return None if backbones.name == PATCHES else config.DEFAULT_IMAGE_SIZE

    @classmethod
    def check_start(cls, backbones: Backbones, image_size: int | None) -> None:
        if backbones.name != PATCHES:
            name = backbones.name or config.DEFAULT_BACKBONE
            backbones.pretrained(name, image_size or config.DEFAULT_IMAGE_SIZE)
        elif image_size:
            Patches.check_size(image_size)

    @classmethod
    def start(cls, backbones: Backbones, start: Start) -> Self:
        if backbones.name != PATCHES:
            name = backbones.name or config.DEFAULT_BACKBONE
            backbone = backbones.pretrained(name, start.preprocessing.size)
            return cls(StoredEnsemble(backbone), record_of(backbone))
        patches = Patches.fit(start.images(), torch.Generator().manual_seed(start.seed))
        contents = Contents(shared={PATCHES: TensorFile.of(patches.state_dict())})
        record = BackboneRecord(name=PATCHES, fingerprint=contents.shared[PATCHES].sha256)
        backbone = backbones.recorded(record, start.preprocessing.size, contents)
        return cls(StoredEnsemble(backbone, contents), record)

    @classmethod
    def restore(
        cls, manifest: Manifest, backbones: Backbones, learns: bool, earlier: Method | None = None
    ) -> Self:
        assert manifest.backbone is not None
        backbone = backbones.recorded(manifest.backbone, manifest.image_size, manifest.contents)
        known = earlier.stored if isinstance(earlier, cls) else None
        stored = StoredEnsemble(backbone, manifest.contents, known)
        return cls(stored, manifest.backbone)

    def contents(self) -> Contents:
        return self.stored.contents()

    def answer(self, pixels: Tensor, task: str | None) -> list[Answer]:
        return self.ensemble.answer(pixels, task)

    def learn_chunk(
        self, images: Sequence[Decoded], task: str | None, seed: int, progress: Progress
    ) -> Outcome:
        # Of an image's repeats the last has the say, which makes a new label a correction.
        labels = {image.digest: str(image.label) for image in images}
        pixels = {image.digest: pixels_of(image) for image in images}
        dataset = Dataset.held_in_memory(pixels, labels, progress)
        update = assignment.EnsembleUpdate(self.ensemble)
        with inspecting(self.ensemble, dataset, self.normal, task):
            outcome = update.learn(dataset, task, TrainingOptions(seed=seed), in_order=True)
        corrected = len({(image.digest, image.label) for image in images}) - len(labels)
        outcome.relabelled += corrected
        outcome.already_learned += len(images) - len(labels) - corrected
        return outcome

    def rename(self, old: str, new: str, holder: str) -> None:
        expert = self.ensemble.experts[holder]
        classes = {new if name == old else name: n for name, n in expert.classes.items()}
        normal = new if expert.normal == old else expert.normal
        self.stored.amend(holder, classes=classes, normal=normal)

    def forget(self, label: str | None, holder: str) -> None:
        with inspecting(self.ensemble):
            assignment.forget(self.ensemble, label, holder)

    def stored_ensemble(self, ability: Ability) -> StoredEnsemble:
        return self.stored

    def seen_images(self) -> set[bytes]:
        return {digest for e in self.ensemble.experts.values() for digest in e.seen_images()}

    def keep_pictures(self, most: int) -> None:
        self.ensemble.keep = most
        assignment.EnsembleUpdate(self.ensemble).keep_pictures(Dataset.of([], []))

    def take_as_normal(self, label: str) -> None:
        self.normal = label

    def check_stream(self, task: str | None) -> None:
        if task is not None and task in self.ensemble.experts:
            self.ensemble.experts[task].require_sums()
