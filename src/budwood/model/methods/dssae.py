"""DSSAE and DSCNNE as methods that a model stores."""

import hashlib
from collections.abc import Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor

from budwood.baselines.base import Setting
from budwood.baselines.dssae import DSCNNE, DSSAE
from budwood.baselines.dssae.growth import ExpansionTest
from budwood.config import DIGEST_BYTES, MethodName
from budwood.data import Decoded
from budwood.errors import ModelError
from budwood.experts.answers import Answer
from budwood.experts.lessons.outcome import Outcome
from budwood.model.backbones import Backbones
from budwood.model.methods.base import Method, Start, StreamSettings, batch_of
from budwood.progress import Progress
from budwood.results import Decision
from budwood.store import Contents, ExpertRecord, Manifest, TensorFile
from budwood.store import dssae as files

BUFFER = 2000  # images


class DSSAEMethod(Method):
    name: ClassVar[MethodName] = "dssae"
    learner_type: ClassVar[type[DSSAE]] = DSSAE
    network = "vit"
    has_tasks = False
    batch_size = 256

    def __init__(self, learner: DSSAE) -> None:
        self.learner = learner
        self.watched: dict[bytes, bytes] = {}  # the hash of its label, by the hash of each image

    @classmethod
    def start(cls, backbones: Backbones, start: Start) -> Self:
        """The stream's first images decide whether it is read as grey."""
        first = start.images()
        is_grey = torch.equal(first, first[:, :1].expand_as(first))
        setting = Setting(
            first.shape[-1],
            channels=1 if is_grey else 3,
            seed=start.seed,
            device=str(backbones.device),
            memory_size=BUFFER,
        )
        return cls(cls.learner_type(setting))

    @classmethod
    def restore(
        cls, manifest: Manifest, backbones: Backbones, learns: bool, earlier: Method | None = None
    ) -> Self:
        """Only one that `learns` reads the checkpoint."""
        contents, state = manifest.contents, files.checked_state(manifest)
        setting = Setting(
            manifest.image_size,
            channels=state.channels,
            device=str(backbones.device),
            memory_size=state.buffer_size,
        )
        learner = cls.learner_type(setting, steps_per_batch=state.steps_per_batch)
        learner.classes, learner.samples_seen = state.classes, state.images_seen
        learner.expansion = ExpansionTest(state.threshold, state.calibrated)
        try:
            for record in contents.experts:
                learner.add_stored(
                    dict(record.classes), files.load_network(manifest, state, record)
                )
            if learns:
                learner.resume(files.load_checkpoint(manifest, state))
        except RuntimeError as error:
            raise ModelError(f"The model is damaged: {error}") from error
        method = cls(learner)
        method.watched = files.load_watched(manifest) if learns else {}
        return method

    def contents(self) -> Contents:
        learner = self.learner
        state = files.State(
            channels=learner.setting.channels,
            buffer_size=learner.setting.memory_size,
            steps_per_batch=learner.steps_per_batch,
            threshold=learner.expansion.threshold,
            calibrated=learner.expansion.calibrated,
            classes=learner.classes,
            images_seen=learner.samples_seen,
        )
        shared = {"checkpoint": TensorFile.of(learner.checkpoint())}
        if self.watched:
            shared["watched"] = files.watched_file(self.watched)
        return Contents(experts=self._records(), shared=shared, state=state.model_dump())

    def unwatched(self, images: Sequence[Decoded]) -> Sequence[Decoded]:
        """DSSAE learns a repeat like any image, and a restarted watch repeats its whole folder."""
        new = []
        for image in images:
            label = hashlib.sha256(str(image.label).encode()).digest()[:DIGEST_BYTES]
            if image.error or self.watched.get(image.digest) != label:
                new.append(image)
            if not image.error:
                self.watched[image.digest] = label
        return new

    @classmethod
    def check_stream(cls, settings: StreamSettings, current: Self | None) -> None:
        for option, lacked in (
            ("task", "tasks"),
            ("keep", "kept pictures"),
            ("normal", "normal class"),
        ):
            if getattr(settings, option) is not None:
                raise ModelError(f"A {cls.name} model has no {lacked}. Leave out --{option}.")

    def apply(self, settings: StreamSettings) -> None:
        if settings.threshold is not None:
            self.learner.expansion = ExpansionTest(settings.threshold, calibrated=False)

    def answer(self, pixels: Tensor, task: str | None) -> list[Answer]:
        names = self._names()
        chosen = names.index(task) if task else None
        # Even with --fast, since errors are compared with those that were measured in float32.
        with torch.autocast(torch.device(self.learner.setting.device).type, enabled=False):
            scores, experts, levels = self.learner.answer(pixels, chosen)
        return [
            Answer(names[expert], self.learner.classes, probabilities, level)
            for probabilities, expert, level in zip(
                scores, experts.tolist(), levels.tolist(), strict=True
            )
        ]

    def learn_chunk(
        self, images: Sequence[Decoded], settings: StreamSettings, progress: Progress
    ) -> Outcome:
        known = len(self.learner.growth)
        self.learner.observe(batch_of(images), [str(image.label) for image in images])
        self.learner.calibrate_unknown()
        outcome = Outcome(images=len(images))
        if not (growths := self.learner.growth[known:]):
            return outcome
        # Each growth froze one expert. Any images since the last are with a newer one.
        is_learning = growths[-1].samples_seen < self.learner.samples_seen
        frozen = self._records()[: -1 if is_learning else None]
        for growth, expert in zip(growths, frozen[-len(growths) :], strict=True):
            reason = f"Frozen after image {growth.samples_seen:,}. {growth.reason}"
            taken, classes = sum(expert.classes.values()), list(expert.classes)
            outcome.decisions.append(
                Decision(expert.name, True, taken, classes, expert.adapter, reason, None)
            )
        return outcome

    def finish(self) -> None:
        self.learner.finish()

    def rename(self, old: str, new: str, holder: str) -> None:
        self.learner.rename(old, new)

    def forget(self, label: str | None, holder: str) -> None:
        if label is None:
            raise ModelError("This model's experts are no tasks. Name a class to forget.")
        self.learner.forget(label)

    def _names(self) -> list[str]:
        return [f"expert-{number + 1}" for number in range(len(self.learner.experts))]

    def _records(self) -> list[ExpertRecord]:
        return [
            ExpertRecord(
                name=name,
                adapter=self.network,
                classes=expert.images,
                inference={"network": TensorFile.of(expert.tensors())},
            )
            for name, expert in zip(self._names(), self.learner.experts, strict=True)
        ]


class DSCNNEMethod(DSSAEMethod):
    name = "dscnne"
    learner_type = DSCNNE
    network = "cnn"
