"""Pieces of torch code as ONNX nodes, over one pool of weights in which nothing is repeated."""

import gc
import hashlib
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper
from onnxscript import ir
from torch import Tensor, nn

from budwood.export.int8 import Quantiser

OPSET = 20
IR_VERSION = 9  # the oldest that has this opset, so that older runtimes load it


class Value(NamedTuple):
    """A tensor in the graph, and an example of it to trace with."""

    name: str
    example: Tensor


Tensors = Mapping[str, Tensor]
Piece = Callable[..., tuple[Tensor, ...]]


class Tracer:
    """With `int8`, the networks' linear layers compute in eight bits."""

    def __init__(self, int8: bool = False) -> None:
        self.weights: dict[str, NDArray[Any]] = {}
        self.quantiser = Quantiser(self.name, self.constant, self.weights) if int8 else None
        self._names: dict[tuple[object, ...], str] = {}
        self._numbers = count()

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, array: NDArray[Any]) -> str:
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._names:
            self._names[key] = self.name()
            self.weights[self._names[key]] = array
        return self._names[key]

    def trace(
        self,
        piece: Piece,
        inputs: Sequence[Value],
        networks: Sequence[nn.Module] = (),
        member: str = "",
    ) -> tuple[list[NodeProto], list[Value]]:
        """The nodes and outputs of a piece that computes with the first of these networks.

        The networks must differ only in their tensors. `member` is the graph's value that says
        whose are used, so that one copy of the nodes serves them all.
        """
        modules = [_Module(piece, network) for network in networks or [nn.Identity()]]
        examples = tuple(value.example for value in inputs)
        with torch.no_grad(), _quietly(), _sparing_the_collector():
            results = piece(*examples)
            # The optimiser would fold an adapter into the weights, and so copy them.
            program = torch.onnx.export(
                modules[0], examples, opset_version=OPSET, optimize=False, verbose=False
            )
        assert program is not None
        graph = program.model.graph
        tensors = [module.tensors() for module in modules]
        initializers, nodes = dict(graph.initializers), []
        graph.initializers.clear()
        frozen = set()
        for path, value in initializers.items():
            assert value.const_value is not None
            # What is no network's tensor was captured by the piece, and is the same for all.
            own = [each[path] for each in tensors] if path in tensors[0] else []
            if all(tensor is own[0] or torch.equal(tensor, own[0]) for tensor in own):
                value.name = self.constant(value.const_value.numpy())
                if own:
                    frozen.add(value.name)
            else:
                value.name = self.name()
                stack = self.constant(np.stack([tensor.detach().numpy() for tensor in own]))
                nodes.append(helper.make_node("Gather", [stack, member], [value.name]))
        for value, given in zip(graph.inputs, inputs, strict=True):
            value.name = given.name
        for node in graph.all_nodes():
            node.name = None
            node.metadata_props.clear()  # stack traces, with this machine's paths
            _settle_cast(node)
            for output in node.outputs:
                output.name = self.name()
        nodes += [ir.serde.serialize_node(node) for node in graph]
        if self.quantiser:
            nodes = self.quantiser.apply(nodes, frozen)
        names = [str(value.name) for value in graph.outputs]
        return _needed(nodes, names), list(map(Value, names, results))

    def whole(
        self, function: Callable[[Tensors], Tensors], inputs: Tensors, network: nn.Module
    ) -> ModelProto:
        """A graph of one function, with its inputs and outputs under their own names."""
        names = list(function(inputs))

        def piece(*tensors: Tensor) -> tuple[Tensor, ...]:
            return tuple(function(dict(zip(inputs, tensors, strict=True))).values())

        given = list(map(Value, inputs, inputs.values()))
        nodes, results = self.trace(piece, given, [network])
        outputs = [Value(name, result.example) for name, result in zip(names, results, strict=True)]
        for result, output in zip(results, outputs, strict=True):
            nodes.append(helper.make_node("Identity", [result.name], [output.name]))
        taken, returned = (list(map(declare, values)) for values in (given, outputs))
        return self.model(helper.make_graph(nodes, "budwood", taken, returned))

    def model(self, graph: GraphProto) -> ModelProto:
        """The graph, with the weights that it reads."""
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="budwood"
        )
        read = set(_inputs(graph.node))
        for name, array in self.weights.items():
            if name in read:
                model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
        return model


def declare(value: Value, *leading: str) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(value.example.numpy().dtype)
    return helper.make_tensor_value_info(value.name, kind, [*leading, *value.example.shape])


def _needed(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[NodeProto]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(_inputs([node]))
            kept.append(node)
    return kept[::-1]


def _inputs(nodes: Iterable[NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from _inputs(attribute.g.node)


class _Module(nn.Module):
    """Owning the network is what makes the exporter name its tensors by their paths."""

    def __init__(self, piece: Piece, network: nn.Module) -> None:
        super().__init__()
        self.piece, self.network, self.training = piece, network, False

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.piece(*inputs)

    def tensors(self) -> dict[str, Tensor]:
        parameters = dict(self.named_parameters(remove_duplicate=False))
        return {**parameters, **dict(self.named_buffers(remove_duplicate=False))}


def _settle_cast(node: ir.Node) -> None:
    """ONNX Runtime prints a warning for each CastLike of constants, as it cannot fold one."""
    if node.op_type == "CastLike" and (like := node.inputs[1]) and like.dtype is not None:
        node.op_type = "Cast"
        node.attributes.add(ir.AttrInt64("to", like.dtype))
        node.resize_inputs(1)


@contextmanager
def _sparing_the_collector() -> Iterator[None]:
    """Tracing makes so many objects that a sixth of its time would go on searching old ones."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's warnings are about its own insides."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
