"""Torch code to a `Program`, by watching it run once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # as torch's manual imports it

from budwood.compiled.replay import Array, Program, Step

Tensors = Mapping[str, Tensor]


@torch.no_grad()
def record(function: Callable[[Tensors], Tensors], inputs: Tensors) -> Program:
    """For inputs of these shapes. The program is tried on them, and must give what torch did."""
    with _Recorder(inputs) as recorder:
        results = function(inputs)
    outputs = {name: recorder.name_of(result) for name, result in results.items()}
    program = Program(recorder.steps, outputs, recorder.constants)
    replayed = program({name: tensor.numpy() for name, tensor in inputs.items()})
    for name, result in results.items():
        is_same = np.allclose(replayed[name], result.numpy(), rtol=1e-3, atol=1e-3)
        if result.is_floating_point() and not is_same:  # Places may differ among equal values.
            raise ValueError(f"its {name} is not the same when replayed")
    return program


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Tensors) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.constants: dict[str, Array] = {}
        # Tensors hash by identity. These are the ones that follow from the inputs.
        self._varying = {tensor: name for name, tensor in inputs.items()}

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        found = operator(*arguments, **(keywords or {}))
        if any(map(self._varies, arguments)):
            described = list(map(self._described, arguments))
            settings = {k: v for k, v in (keywords or {}).items() if k != "memory_format"}
            results = {
                result: f"{len(self.steps)}.{place}"
                for place, result in enumerate(found if isinstance(found, tuple) else [found])
            }
            # An operator that works in place, such as `add_`, gives its tensor a new name.
            name = operator.overloadpacket.__name__.removesuffix("_")
            self.steps.append(Step(name, described, settings, list(results.values())))
            self._varying |= results
        return found

    def name_of(self, tensor: Tensor) -> str:
        if tensor in self._varying:
            return self._varying[tensor]
        name = f"constant {len(self.constants)}"
        self.constants[name] = np.array(tensor.numpy(), order="C")
        return name

    def _varies(self, argument: Any) -> bool:
        if isinstance(argument, list | tuple):
            return any(map(self._varies, argument))
        return isinstance(argument, Tensor) and argument in self._varying

    def _described(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return list(map(self._described, argument))
        return {"value": self.name_of(argument)} if isinstance(argument, Tensor) else argument
