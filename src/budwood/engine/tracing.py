"""A function of tensors as a `Piece`."""

import gc
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from operator import methodcaller
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from onnx import helper
from onnxscript import ir
from onnxscript.optimizer import fold_constants
from torch import Tensor, nn

from budwood.engine.cache import Arrays
from budwood.engine.graph import OPSET, name_of, needed, read_by
from budwood.engine.pieces import IMAGE, PIXELS, Piece, Shapes

SIZES_ONLY = 16  # values: work on shapes is half of a trace's nodes, and is done at once
SIZED_FREELY = ("budwood.experts.", "budwood.store.")  # the code that learned tensors go through

Tensors = Mapping[str, Tensor]
Step = Callable[[Tensors, Tensors], Tensors]  # of an image's values, and of learned tensors


def trace(step: Step, networks: nn.Module, given: Shapes, learned: Arrays, any_size: bool) -> Piece:
    types = {IMAGE: torch.uint8, PIXELS: torch.uint8}
    inputs = (
        {name: torch.ones(shape, dtype=types.get(name)) for name, shape in given.items()},
        {name: torch.tensor(array) for name, array in learned.items()},
    )
    free = [torch.export.Dim.AUTO if any_size else torch.export.Dim.STATIC]
    sizes = dict.fromkeys(given), {name: free * x.ndim for name, x in learned.items()}
    with torch.no_grad(), _tracing():
        program = torch.export.export(_Module(step), inputs, dynamic_shapes=sizes, strict=False)
        # The whole optimiser would rewrite weights, which the pieces could then no longer share.
        converted = torch.onnx.export(program, opset_version=OPSET, optimize=False, verbose=False)
        assert converted is not None
        fold_constants(converted.model, input_size_limit=SIZES_ONLY, should_fold=_may_fold)
    graph, constants, weights = converted.model.graph, {}, set()
    for value, name in zip(graph.inputs, [*given, *learned], strict=True):
        value.name = name
    frozen = {tensor.data_ptr() for tensor in networks.state_dict().values()}
    initializers = dict(graph.initializers)
    graph.initializers.clear()
    for place, node in enumerate(graph):
        for number, output in enumerate(node.outputs):
            output.name = f"n{place}.{number}"
        if node.op_type == "Constant":
            initializers[str(place)] = node.outputs[0]
    for path, value in initializers.items():
        tensor = ir.convenience.get_const_tensor(value)
        assert tensor is not None
        value.name = name_of(array := np.asarray(tensor.numpy(), order="C"))
        constants[value.name] = array
        if path in program.constants and program.constants[path].data_ptr() in frozen:
            weights.add(value.name)

    results = dict(zip(program.call_spec.out_spec.context, graph.outputs, strict=True))
    outputs = {name: str(value.name) for name, value in results.items()}
    nodes = [ir.serde.serialize_node(node) for node in graph if node.op_type != "Constant"]
    for proto in (nodes := needed(nodes, outputs.values())):
        for field in ("name", "metadata_props"):  # stack traces, with this machine's paths
            proto.ClearField(field)
    kinds = [(x.name, x.dtype, [None] * len(x.shape or ())) for x in graph.inputs]
    declared = [helper.make_tensor_value_info(*kind) for kind in kinds]  # type: ignore[arg-type]
    examples = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
    symbolic = zip(learned, examples[len(examples) - len(learned) :], strict=True)
    return Piece(
        helper.make_graph(nodes, "piece", declared, []),
        {name: constants[name] for name in constants.keys() & {*read_by(nodes), *outputs.values()}},
        sorted(weights),
        {name: list(map(_bounds, x.shape)) for name, x in symbolic},
        outputs,
        {n: list(x.shape.numpy()) for n, x in results.items() if x.shape and x.shape.is_static()},
    )


class _Module(nn.Module):
    def __init__(self, step: Step) -> None:
        super().__init__()
        self.step, self.training = step, False

    def forward(self, given: Tensors, learned: Tensors) -> Tensors:
        return self.step(given, learned)


def _bounds(size: Any) -> list[float]:
    if isinstance(size, int):
        return [size, size]
    allowed = size.node.shape_env.bound_sympy(size.node.expr)
    return [float(allowed.lower), float(allowed.upper)]


def _may_fold(node: ir.Node) -> bool | None:
    return False if node.op_type == "Transpose" else None  # It would be folded at any size.


@contextmanager
def _tracing() -> Iterator[None]:
    with ExitStack() as stack:
        # The built-in `len` makes a plain number of a size, which would bind the trace to it.
        for name in [name for name in sys.modules if name.startswith(SIZED_FREELY)]:
            stack.enter_context(patch.dict(vars(sys.modules[name]), len=methodcaller("__len__")))
        # The exporter's warnings are about its own insides.
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for logger in map(logging.getLogger, ("torch.onnx", "torch._export.non_strict_utils")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        stack.enter_context(patch("torch.fx.config.do_not_emit_stack_traces", True, create=True))
        # It makes so many objects that a sixth of its time would go on searching old ones.
        gc.freeze()
        stack.callback(gc.unfreeze)
        yield
