"""What a DSSAE model's files must hold, so that its networks can be built at a known cost."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from budwood.errors import ModelError
from budwood.store.forms import BOOL, F32, I64, U8, Form, check
from budwood.store.manifest import Contents, first_fault
from budwood.store.tensors import TensorFile

FIRST_LAYER, FIRST_LAYER_WIDTH = "autoencoder.encoder.0.weight", 200


class _Setting(BaseModel):
    image_size: int
    channels: Literal[1, 3]
    memory_size: int = Field(le=100_000)


class _State(BaseModel):
    """The parts of `contents.state` that decide how much memory and time the model takes."""

    setting: _Setting
    steps_per_batch: int = Field(le=1000)
    classes: list[str]
    experts: list[list[tuple[str, int]]]


def expect(contents: Contents, image_size: int) -> None:
    """Have each file checked when it is loaded. The other weights are left to torch."""
    try:
        state = _State.model_validate(contents.state)
    except ValidationError as error:
        raise ModelError(f"The model is damaged: state.{first_fault(error)}.") from None
    classes = [list(expert.classes.items()) for expert in contents.experts]
    if (state.setting.image_size, state.experts) != (image_size, classes):
        raise ModelError("The model is damaged: its state has another size or other classes.")

    inputs = state.setting.channels * image_size**2
    network = {
        FIRST_LAYER: Form(F32, (FIRST_LAYER_WIDTH, inputs)),
        "held_out_errors": Form(F32, ("images",)),
    }
    for expert in contents.experts:
        expert.inference["network"].expect(partial(check, forms=network, others=True))
    if checkpoint := contents.shared.get("checkpoint"):
        newest = contents.experts[-1].inference["network"] if contents.experts else None
        checkpoint.expect(partial(_check_checkpoint, state, newest))


def _check_checkpoint(
    state: _State, newest: TensorFile | None, tensors: Mapping[str, Tensor]
) -> None:
    image = (state.setting.channels, state.setting.image_size, state.setting.image_size)
    forms = {
        "generator": Form(U8, tuple(torch.Generator().get_state().shape)),
        "finished": Form(BOOL, ()),
        "waiting.pixels": Form(U8, ("waiting", *image)),
        "waiting.classes": Form(I64, ("waiting",), 0, len(state.classes)),
    }
    if newest and "buffer.pixels" in tensors:
        forms |= {
            "buffer.pixels": Form(U8, ("images", *image)),
            "buffer.targets": Form(I64, ("images",), 0, len(state.experts[-1])),
            "buffer.held_out": Form(BOOL, ("images",)),
            "buffer.frozen_errors": Form(F32, ("images", len(state.experts) - 1)),
        }
        for name, weight in newest.load().items():
            if f"adam.{name}.step" in tensors:
                moment = Form(F32, tuple(weight.shape))
                forms[f"adam.{name}.step"] = Form(F32, (), 0)
                forms[f"adam.{name}.exp_avg"] = forms[f"adam.{name}.exp_avg_sq"] = moment
    check(tensors, forms)
