"""A network's weights in eight bits, and its linear layers' products too, in standard ONNX."""

from collections.abc import Collection

import numpy as np

from budwood.engine.cache import Array
from budwood.engine.graph import Graph
from budwood.engine.protos import (
    NodeProto,
    TensorProto,
    node_of,
)

# On an x86 CPU without VNNI, two products of full bytes overflow the 16 bits that sum them.
PRODUCT_LEVELS = 63
STORED_LEVELS = 127
FEWEST_VALUES = 16_384  # a smaller weight saves little, and each of its values matters more


def quantise(graph: Graph, start: int, weights: Collection[str]) -> None:
    """Changes the nodes from `start` on. Only the constants in `weights` lose precision."""
    large = {name: graph.constants[name] for name in weights if _is_large(graph.constants[name])}
    matrices = {name: weight for name, weight in large.items() if weight.ndim == 2}
    nodes, graph.nodes[start:] = graph.nodes[start:], []
    for node in nodes:
        if node.op_type == "Transpose" and node.input[0] in matrices:
            matrices[node.output[0]] = matrices[node.input[0]].T
        if node.op_type == "Conv" and node.input[1] in large:
            # It is stored in eight bits, and computed in float32.
            levels, steps = _rounded(large[node.input[1]], STORED_LEVELS, axis=(1, 2, 3))
            node.input[1] = graph.add("Mul", graph.add("Cast", levels, to=TensorProto.FLOAT), steps)
        if node.op_type in ("MatMul", "Gemm") and node.input[1] in matrices:
            settings = {each.name: each.f or each.i for each in node.attribute}
            matrix = matrices[node.input[1]]
            matrix = matrix.T if settings.pop("transB", 0) else matrix
            if settings.items() <= {"alpha": 1, "beta": 1, "transA": 0}.items():
                node = _integer_product(graph, node, matrix)
        graph.nodes.append(node)


def halve(graph: Graph) -> None:
    """Stores in float16 the constants that lose nothing by it, as heads were stored so."""
    nodes, graph.nodes = graph.nodes, []
    for name, array in list(graph.constants.items()):
        is_within = _is_large(array) and np.abs(array).max() < 6e4
        if is_within and np.array_equal(halves := array.astype(np.float16), array):
            del graph.constants[name]
            graph.add("Cast", halves, to=TensorProto.FLOAT)
            graph.nodes[-1].output[0] = name
    graph.nodes += nodes


def _is_large(array: Array) -> bool:
    return array.dtype == np.float32 and array.size >= FEWEST_VALUES


def _integer_product(graph: Graph, node: NodeProto, matrix: Array) -> NodeProto:
    """An input's scale is measured as it comes, and the graph takes one image at a time."""
    levels, steps = _rounded(matrix, PRODUCT_LEVELS, axis=0)
    x, x_step, x_zero = outputs = [graph.name() for _ in range(3)]
    graph.nodes.append(node_of("DynamicQuantizeLinear", node.input[:1], outputs))
    sums = graph.add("Cast", graph.add("MatMulInteger", x, levels, x_zero), to=TensorProto.FLOAT)
    product, bias = graph.add("Mul", sums, graph.add("Mul", x_step, steps[0])), node.input[2:]
    return node_of("Add" if bias else "Identity", [product, *bias], node.output)


def _rounded(weight: Array, most: int, axis: int | tuple[int, ...]) -> tuple[Array, Array]:
    """Integers from -most to most, and the step that each slice's stand for."""
    steps = np.maximum(np.abs(weight).max(axis=axis, keepdims=True), 1e-12) / np.float32(most)
    return np.rint(weight / steps).astype(np.int8), steps
