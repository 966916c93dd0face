"""A loss's gradients. On a CUDA card they come from a recorded graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Loss = Callable[..., Tensor]


class Backward:
    """`loss(*inputs).backward()`, with the inputs taken from the CPU to the weights' device.

    A small network's kernels take longer to launch than to run, so on a CUDA card they are
    recorded once for each shape of the inputs, and replayed. The loss must therefore compute the
    same way each time, and read no tensor's value in Python.
    """

    def __init__(self, weights: Sequence[Tensor], *, records: bool = True) -> None:
        self.weights, self.device = list(weights), weights[0].device
        self.records = records and self.device.type == "cuda"
        self.graphs: dict[tuple[torch.Size, ...], Graph] = {}

    def __call__(self, loss: Loss, *inputs: Tensor) -> None:
        """Sets the weights' gradients, which must be None."""
        if not self.records:
            loss(*(each.to(self.device) for each in inputs)).backward()
            return
        shapes = tuple(each.shape for each in inputs)
        with torch.cuda.device(self.device):
            if shapes not in self.graphs:
                self.graphs[shapes] = Graph(loss, self.weights, [x.to(self.device) for x in inputs])
            gradients = self.graphs[shapes].replay(inputs)
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"graphs": {}}


class Graph:
    def __init__(self, loss: Loss, weights: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self.inputs, self.graph, stream = inputs, torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # cuDNN and cuBLAS set themselves up on a first call
            loss(*inputs).backward()
        stream.synchronize()
        for weight in weights:
            weight.grad = None
        with torch.cuda.graph(self.graph, stream=stream):
            loss(*inputs).backward()
        self.gradients = [weight.grad for weight in weights]

    def replay(self, inputs: Sequence[Tensor]) -> list[Tensor | None]:
        for recorded, given in zip(self.inputs, inputs, strict=True):
            recorded.copy_(given.pin_memory(), non_blocking=True)
        self.graph.replay()
        return self.gradients
