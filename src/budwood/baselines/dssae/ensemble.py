from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from budwood.baselines.base import Needs, Setting
from budwood.baselines.built_in import BuiltIn
from budwood.baselines.dssae.buffer import BATCH_SIZE, Batcher, Buffer
from budwood.baselines.dssae.expert import Expert
from budwood.baselines.dssae.growth import ExpansionTest, Growth
from budwood.baselines.dssae.networks import SmallCNN, SmallViT
from budwood.baselines.dssae.training import PhotographTraining, Training
from budwood.baselines.dssae.vae import ConvolutionalVAE, DenseVAE
from budwood.baselines.parts.classifier import Classifier
from budwood.baselines.parts.modules import bytes_of, weights_from
from budwood.baselines.parts.networks import SlimResNet18
from budwood.errors import BudwoodError, ModelError


class Routed(NamedTuple):
    probabilities: Tensor  # (N, classes); zero for classes that the image's expert never met
    experts: Tensor  # (N,)
    unknown_levels: Tensor  # (N,), from 0 to 1


class DSSAE(BuiltIn):
    """Trains one ViT expert at a time, and freezes it when the stream turns novel.

    `threshold` is the paper's λ; without one it is calibrated from the stream. The buffer holds
    `setting.memory_size` images. How the stream is cut into calls of `observe` has no effect.

    With `photographs`, an expert has a convolutional autoencoder, learns augmented images, starts
    its classifier from the last expert's, and is consolidated before it is frozen.
    """

    needs = Needs(stored_images=True)

    def __init__(
        self,
        setting: Setting,
        *,
        threshold: float | None = None,
        steps_per_batch: int = 3,
        photographs: bool = False,
    ) -> None:
        super().__init__(setting)
        if setting.memory_size < BATCH_SIZE:
            raise BudwoodError(
                f"The buffer must hold a batch of {BATCH_SIZE} images, not {setting.memory_size}."
            )
        if steps_per_batch < 1:
            raise BudwoodError(f"Each batch needs at least one step, not {steps_per_batch}.")
        self.steps_per_batch, self.photographs = steps_per_batch, photographs
        self._training_type = PhotographTraining if photographs else Training
        self.expansion = ExpansionTest(threshold or 0.0, calibrated=threshold is None)
        self.experts: list[Expert] = []
        self.growth: list[Growth] = []
        self.samples_seen = 0  # leaves out the images that wait for their batch to fill
        self._training: Training | None = None  # None while every expert is frozen
        self._finished = True
        self._waiting = Batcher(torch.zeros(0, *setting.image_shape, dtype=torch.uint8), [])

    def observe(self, images: Tensor, labels: Sequence[str]) -> None:
        """The paper's steps 1 to 3, for each batch that these images complete."""
        pixels = self.checked(images, labels)
        self.classes = list(dict.fromkeys([*self.classes, *labels]))
        for batch in self._waiting.add(pixels, labels):
            self._remember(*batch).train(self.steps_per_batch)
            self._test_for_growth()

    def calibrate_unknown(self) -> None:
        """Bring the newest expert's unknown levels up to date. Freezing and `finish` do too."""
        if self._training:
            self._training.score_held_out()

    def _remember(self, pixels: Tensor, labels: Sequence[str]) -> Training:
        held_out = torch.randperm(BATCH_SIZE, generator=self.generator)[: len(pixels)] == 0
        # An expert is made only when its first batch is here, so none is ever left untrained.
        if self._training is None:
            self.experts.append(self._new_expert())
            self.experts[-1].autoencoder.start_from(pixels.to(self.setting.device))
            held_out[0] = False  # it may be the only image that the expert ever gets
        *frozen, newest = self.experts
        batch = Buffer(
            pixels, newest.enrol(labels), held_out, torch.zeros(len(pixels), len(frozen))
        )
        capacity = self.setting.memory_size
        if self._training is None:
            self._training, was_full = self._training_type(newest, batch, self.generator), False
        else:
            was_full = self._training.buffer.size == capacity
            self._training.buffer = self._training.buffer.pushed(batch, capacity)
        if (buffer := self._training.buffer).size == capacity:
            unscored = slice(-len(pixels) if was_full else None, None)
            buffer.frozen_errors[unscored] = self._errors(frozen, buffer.pixels[unscored])
        self.samples_seen += len(pixels)
        self._finished = False
        return self._training

    def _test_for_growth(self) -> None:
        training = self._training
        if training is None or training.buffer.size < self.setting.memory_size:
            return
        if growth := self.expansion.check(training.buffer.frozen_errors, self.samples_seen):
            if self.photographs:
                training.consolidate(self._steps_per_buffer)
            training.score_held_out()
            self.expansion.restart(training.expert.held_out_errors)
            self.growth.append(growth)
            self._training = None

    def finish(self) -> None:
        """Learn the last, short batch, and give the last images the steps that others had."""
        if self._waiting.labels:
            self._remember(*self._waiting.drain())
        if self._training and self._training.buffer.size and not self._finished:
            self._training.consolidate(self._steps_per_buffer)
            self._training.score_held_out()
        self._finished = True

    @property
    def _steps_per_buffer(self) -> int:
        return self.steps_per_batch * self.setting.memory_size // BATCH_SIZE

    def answer(self, images: Tensor, expert: int | None = None) -> Routed:
        """Ask the expert that reconstructs each image best (Eq. 9), or the one given."""
        if not self.experts:
            raise ModelError(
                f"Nothing has been learned yet: observe {BATCH_SIZE} images, or finish the stream."
            )
        if expert is not None and not 0 <= expert < len(self.experts):
            raise ModelError(f"No expert {expert}: they run from 0 to {len(self.experts) - 1}.")
        pixels = self.checked(images)
        candidates = self.experts if expert is None else [self.experts[expert]]
        errors, nearest = self._errors(candidates, pixels).min(dim=1)
        probabilities = errors.new_zeros(len(pixels), len(self.classes))
        levels = torch.zeros_like(errors)
        for index in nearest.unique().tolist():
            chosen, rows = candidates[index], (nearest == index).nonzero().flatten()
            columns = [self.classes.index(name) for name in chosen.classes]
            probabilities[rows[:, None], columns] = chosen.probabilities(pixels[rows])
            levels[rows] = chosen.unknown_level(errors[rows])
        return Routed(probabilities, nearest + (expert or 0), levels)

    def predict(self, images: Tensor) -> list[str]:
        return self._labels(self.answer(images))

    def _labels(self, routed: Routed) -> list[str]:
        return [self.classes[index] for index in routed.probabilities.argmax(dim=1).tolist()]

    def rename(self, old: str, new: str) -> None:
        self._require_class(old)
        if new in self.classes:
            raise ModelError(f"There is already a class {new!r}.")
        self.classes[self.classes.index(old)] = new
        self._waiting.rename(old, new)
        for expert in self.experts:
            expert.rename(old, new)

    def forget(self, name: str) -> None:
        """Drop the class's outputs and stored images, and any expert left with no class."""
        self._require_class(name)
        self.classes.remove(name)
        self._waiting.forget(name)
        if self._training and name in self._training.expert.classes:
            self._training.drop_class(self._training.expert.classes.index(name))
        for expert in self.experts:
            expert.forget(name)
        if self._training and self._training.expert.classes:
            self._training.keep_frozen([i for i, e in enumerate(self.experts[:-1]) if e.classes])
        else:
            self._training = None
        self.experts = [expert for expert in self.experts if expert.classes]

    @property
    def expert_count(self) -> int:
        return len(self.experts)

    @property
    def stored_bytes(self) -> int:
        weights = sum(map(bytes_of, self.experts))
        buffer = sum(field.nbytes for field in self._training.buffer) if self._training else 0
        return weights + buffer + self._waiting.pixels.nbytes

    def checkpoint(self) -> dict[str, Tensor]:
        """What only further learning needs. It holds pixels."""
        tensors = {
            "generator": self.generator.get_state(),
            "finished": torch.tensor(self._finished),
            "waiting.pixels": self._waiting.pixels,
            "waiting.classes": self.class_indices(self._waiting.labels),
            **(self._training.tensors() if self._training else {}),
        }
        return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}

    def add_stored(self, images: dict[str, int], tensors: dict[str, Tensor]) -> None:
        """Take in an expert, from its `images` and `tensors()`. It is frozen until `resume`."""
        self.experts.append(self._new_expert())
        self.experts[-1].load(images, tensors)

    def resume(self, checkpoint: dict[str, Tensor]) -> None:
        checkpoint = {name: t.clone() for name, t in checkpoint.items()}
        self.generator.set_state(checkpoint["generator"])
        self._finished = bool(checkpoint["finished"])
        labels = [self.classes[index] for index in checkpoint["waiting.classes"].tolist()]
        self._waiting = Batcher(checkpoint["waiting.pixels"], labels)
        if "buffer.pixels" in checkpoint:
            self._training = self._training_type.resume(
                self.experts[-1], checkpoint, self.generator
            )

    def _network(self) -> SmallViT | SmallCNN | SlimResNet18:
        return SmallViT(self.setting.channels, self.setting.image_size)

    def _new_expert(self) -> Expert:
        shape = self.setting.channels, self.setting.image_size
        with weights_from(self.generator):
            network = self._network()
            if self.photographs:
                # A copy of the last autoencoder would be the better at everything, and draw every
                # image. So all start from the same weights, and differ by their images alone.
                torch.default_generator.manual_seed(self.setting.seed)
            autoencoder = (ConvolutionalVAE if self.photographs else DenseVAE)(*shape)
        if self.photographs and self.experts:
            network.load_state_dict(self.experts[-1].classifier.network.state_dict())
        return Expert(Classifier(network, network.features), autoencoder, self.setting.device)

    @staticmethod
    def _errors(experts: Sequence[Expert], pixels: Tensor) -> Tensor:
        errors = torch.empty(len(pixels), len(experts))
        for column, expert in enumerate(experts):
            errors[:, column] = expert.errors(pixels)
        return errors

    def _require_class(self, name: str) -> None:
        if name not in self.classes:
            raise ModelError(f"There is no class {name!r}.")


class DSCNNE(DSSAE):
    """DSSAE with convolutional experts: the protocol's ResNet if it has one, else a small CNN."""

    def _network(self) -> SmallCNN | SlimResNet18:
        if self.setting.network == "resnet":
            return SlimResNet18(self.setting.channels, self.setting.image_size)
        return SmallCNN(self.setting.channels, self.setting.image_size)
