"""What a DSSAE model's files must hold, so that its networks can be built at a known cost."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Literal

from pydantic import Field, ValidationError
from torch import Tensor

from budwood.errors import ModelError
from budwood.store.forms import BOOL, F32, I64, U8, Form, check
from budwood.store.manifest import ExpertRecord, Manifest, Record, first_fault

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
    """Also has each file checked when it is loaded. The other weights are left to torch."""
    contents = manifest.contents
    try:
        state = State.model_validate(contents.state)
    except ValidationError as error:
        raise ModelError(f"The model is damaged: state.{first_fault(error)}.") from None
    if not all(expert.classes.keys() <= set(state.classes) for expert in contents.experts):
        raise ModelError("The model is damaged: an expert has a class that the state lacks.")

    image = (state.channels, manifest.image_size, manifest.image_size)
    network = {
        FIRST_LAYER: Form(F32, (FIRST_LAYER_WIDTH, math.prod(image))),
        "held_out_errors": Form(F32, ("images",)),
    }
    for expert in contents.experts:
        expert.inference["network"].expect(partial(check, forms=network, others=True))
    if checkpoint := contents.shared.get("checkpoint"):  # A cluster's worker is sent none.
        checkpoint.expect(partial(_check_checkpoint, state, image, contents.experts))
    return state


def _check_checkpoint(
    state: State, image: tuple[int, ...], experts: list[ExpertRecord], tensors: Mapping[str, Tensor]
) -> None:
    forms = {
        "generator": Form(U8, ("bytes",)),  # torch judges the rest
        "finished": Form(BOOL, ()),
        "waiting.pixels": Form(U8, ("waiting", *image)),
        "waiting.classes": Form(I64, ("waiting",), 0, len(state.classes)),
    }
    if experts and "buffer.pixels" in tensors:
        *frozen, newest = experts
        forms |= {
            "buffer.pixels": Form(U8, ("images", *image)),
            "buffer.targets": Form(I64, ("images",), 0, len(newest.classes)),
            "buffer.held_out": Form(BOOL, ("images",)),
            "buffer.frozen_errors": Form(F32, ("images", len(frozen))),
        }
        for name, weight in newest.inference["network"].load().items():
            if f"adam.{name}.step" in tensors:
                moment = Form(F32, tuple(weight.shape))
                forms[f"adam.{name}.step"] = Form(F32, (), 0)
                forms[f"adam.{name}.exp_avg"] = forms[f"adam.{name}.exp_avg_sq"] = moment
    check(tensors, forms)
