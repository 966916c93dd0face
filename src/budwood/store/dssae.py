"""What a DSSAE model's files must hold, so that its networks can be built at a known cost."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Literal

import torch
from pydantic import Field, ValidationError
from torch import Tensor

from budwood.errors import ModelError
from budwood.store.manifest import ExpertRecord, Manifest
from budwood.store.records import Record, first_fault
from budwood.store.roles import WATCHED
from budwood.store.schema import BOOL, F32, I64, U8, Spec, check
from budwood.store.tensors import TensorFile

FIRST_LAYER, FIRST_LAYER_WIDTH = "autoencoder.encoder.0.weight", 200


class State(Record, frozen=True):
    """`contents.state`. The upper limits bound the memory and time that a model can ask for."""

    channels: Literal[1, 3]
    buffer_size: int = Field(ge=10, le=100_000)
    steps_per_batch: int = Field(ge=1, le=1000)
    threshold: float = Field(ge=0, allow_inf_nan=False)
    calibrated: bool
    classes: list[str]
    images_seen: int = Field(ge=0)


def checked_state(manifest: Manifest) -> State:
    contents = manifest.contents
    try:
        state = State.model_validate(contents.state)
    except ValidationError as error:
        raise ModelError(f"The model is damaged: state.{first_fault(error)}.") from None
    if not all(expert.classes.keys() <= set(state.classes) for expert in contents.experts):
        raise ModelError("The model is damaged: an expert has a class that the state lacks.")
    return state


def load_network(manifest: Manifest, state: State, expert: ExpertRecord) -> dict[str, Tensor]:
    """The weights that decide its size are checked here, and the rest are left to torch."""
    schema = {
        FIRST_LAYER: Spec(F32, (FIRST_LAYER_WIDTH, state.channels * manifest.image_size**2)),
        "held_out_errors": Spec(F32, ("images",)),
    }
    return expert.inference["network"].load(
        lambda tensors: check({n: t for n, t in tensors.items() if n in schema}, schema, {})
    )


def load_checkpoint(manifest: Manifest, state: State) -> dict[str, Tensor]:
    return manifest.contents.shared["checkpoint"].load(partial(_check_checkpoint, manifest, state))


def load_watched(manifest: Manifest) -> dict[bytes, bytes]:
    if not (file := manifest.contents.shared.get("watched")):
        return {}
    tensors = file.load(lambda tensors: check(tensors, WATCHED, {}))
    digests, labels = (map(bytes, tensors[name].numpy()) for name in ("digests", "labels"))
    return dict(zip(digests, labels, strict=True))


def watched_file(watched: Mapping[bytes, bytes]) -> TensorFile:
    def stacked(hashes: Iterable[bytes]) -> Tensor:
        return torch.frombuffer(bytearray().join(hashes), dtype=torch.uint8).view(len(watched), -1)

    return TensorFile.of({"digests": stacked(watched), "labels": stacked(watched.values())})


def _check_checkpoint(manifest: Manifest, state: State, tensors: Mapping[str, Tensor]) -> None:
    experts, size = manifest.contents.experts, manifest.image_size
    image = (state.channels, size, size)
    schema = {
        "generator": Spec(U8, ("bytes",)),  # torch judges the rest
        "finished": Spec(BOOL, ()),
        "waiting.pixels": Spec(U8, ("waiting", *image)),
        "waiting.classes": Spec(I64, ("waiting",), 0, len(state.classes)),
    }
    if experts and "buffer.pixels" in tensors:
        *frozen, newest = experts
        schema |= {
            "buffer.pixels": Spec(U8, ("images", *image)),
            "buffer.targets": Spec(I64, ("images",), 0, len(newest.classes)),
            "buffer.held_out": Spec(BOOL, ("images",)),
            "buffer.frozen_errors": Spec(F32, ("images", len(frozen))),
        }
        for name, weight in newest.inference["network"].load().items():
            if f"adam.{name}.step" in tensors:
                moment = Spec(F32, tuple(weight.shape))
                schema[f"adam.{name}.step"] = Spec(F32, (), 0)
                schema[f"adam.{name}.exp_avg"] = schema[f"adam.{name}.exp_avg_sq"] = moment
    check(tensors, schema, {})
