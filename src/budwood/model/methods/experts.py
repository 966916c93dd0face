"""budwood's own method, as one that a model stores."""

from collections.abc import Collection, Iterator, Sequence
from typing import Self

import torch
from torch import Tensor

from budwood import config
from budwood.backbones import Backbone, batch_size_for
from budwood.backbones.companion import companion_of, has_companion
from budwood.backbones.patches import Patches
from budwood.config import PATCHES, MethodName
from budwood.data import Decoded
from budwood.errors import ModelError
from budwood.experts.answers import Answer
from budwood.experts.ensemble import Ensemble
from budwood.experts.inspection.normality import NO_IMAGES
from budwood.experts.lessons import revising
from budwood.experts.lessons.assignment import EnsembleUpdate
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.outcome import Outcome
from budwood.experts.memory.pictures import keeping
from budwood.experts.policy import TrainingOptions
from budwood.model.backbones import Backbones, record_of
from budwood.model.methods.base import Method, Start, StreamSettings, pixels_of
from budwood.progress import Progress
from budwood.store import BackboneRecord, Contents, Manifest, TensorFile
from budwood.store.ensemble import StoredEnsemble

REFUSALS = {
    "learn": "A {} model learns from streams only. Use `stream`.",
    "teach": "A {} model learns from streams only. Leave out --teach.",
    "share": "A {} model's experts are no tasks, so it has no task files.",
    "export": "Only a model of the experts method can be exported, not a {} one.",
    "inspect": "Only the experts method audits, suggests and draws heat maps, not {}.",
    "embed": "A {} model has no backbone to take features from.",
    "mend": "A {} model cannot merge classes or withdraw images.",
}


def require_experts(method: MethodName, to: str) -> None:
    if method != ExpertsMethod.name:
        raise ModelError(REFUSALS[to].format(method))


def ensemble_of(method: Method, to: str) -> Ensemble:
    """The one way from a stored method to its experts."""
    require_experts(method.name, to)
    assert isinstance(method, ExpertsMethod)
    return method.ensemble


class ExpertsMethod(Method):
    name = "experts"
    has_tasks = True
    backbone: Backbone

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
            backbone = backbones.pretrained(name, image_size or config.DEFAULT_IMAGE_SIZE)
            if has_companion(backbone):
                companion_of(backbone)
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
        self, images: Sequence[Decoded], settings: StreamSettings, progress: Progress
    ) -> Outcome:
        labels = {image.digest: str(image.label) for image in images}
        distinct = {image.digest: image for image in images}

        def read(wanted: Collection[bytes]) -> Iterator[tuple[bytes, Tensor]]:
            return ((d, pixels_of(image)) for d, image in distinct.items() if d in wanted)

        dataset = Dataset(labels, read, progress)
        update = EnsembleUpdate(self.ensemble, normal=settings.normal)
        options = TrainingOptions(seed=settings.seed)
        outcome = update.learn(dataset, settings.task, options, in_order=True)
        outcome.already_learned += len(images) - len(labels)
        return outcome

    def rename(self, old: str, new: str, holder: str) -> None:
        expert = self.ensemble.experts[holder]
        classes = {new if name == old else name: n for name, n in expert.classes.items()}
        normal = new if expert.normal == old else expert.normal
        self.stored.amend(holder, classes=classes, normal=normal)

    def forget(self, label: str | None, holder: str) -> None:
        expert = self.ensemble.experts[holder]
        if staying := [name for name in expert.classes if label not in (None, name)]:
            self.ensemble.experts[holder] = revising.narrowed(expert, staying)
        else:
            del self.ensemble.experts[holder]

    def seen_images(self) -> set[bytes]:
        return {digest for e in self.ensemble.experts.values() for digest in e.seen_images()}

    @classmethod
    def check_stream(cls, settings: StreamSettings, current: Self | None) -> None:
        if settings.threshold is not None:
            raise ModelError("Only dssae and dscnne grow at a threshold. Leave out --threshold.")
        if current and (expert := current.ensemble.experts.get(settings.task or "")):
            expert.require_sums()

    def apply(self, settings: StreamSettings) -> None:
        if settings.keep is not None:
            self.ensemble.keep = settings.keep
            for name, expert in self.ensemble.experts.items():
                self.ensemble.experts[name] = keeping(expert, settings.keep, NO_IMAGES)
