"""A network's weights in eight bits, and its linear layers' products too, in standard ONNX."""

from collections.abc import Collection

import numpy as np

from budwood.engine.cache import Array
from budwood.engine.graph import Graph
from budwood.engine.products import Product, with_products
from budwood.engine.protos import TensorProto, node_of

LEVELS = 127
FEWEST_VALUES = 16_384  # a smaller weight saves little, and each of its values matters more
GELU_DEPTH = 0.17  # how far below 0 it goes
GELU_ZERO = 32  # the byte that stands for 0 in its output


def quantise(
    graph: Graph,
    start: int,
    outputs: Collection[str],
    weights: Collection[str],
    merges_terms: bool,
) -> None:
    """Changes the nodes from `start` on. Only the constants in `weights` lose precision."""
    large = {name: graph.constants[name] for name in weights if _is_large(graph.constants[name])}
    nodes, graph.nodes[start:] = graph.nodes[start:], []
    for node in with_products(nodes, outputs, large, graph.constants, merges_terms):
        if isinstance(node, Product):
            multiply = _by_token if node.follows_gelu else _by_image
            node = node_of("Add", [multiply(graph, node), graph.constant(node.bias)], [node.output])
        elif node.op_type == "Conv" and node.input[1] in large:
            node.input[1] = _stored_in_bytes(graph, large[node.input[1]])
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


def _by_image(graph: Graph, product: Product) -> str:
    """The input has one step, measured as it comes. ONNX Runtime makes one node of all this."""
    x, x_step, x_zero = outputs = [graph.name() for _ in range(3)]
    graph.nodes.append(node_of("DynamicQuantizeLinear", [product.x], outputs))
    sums, steps = _sums(graph, product, x, x_zero)
    return graph.add("Mul", sums, graph.add("Mul", x_step, steps))


def _by_token(graph: Graph, product: Product) -> str:
    """After a GELU a few tokens are far larger than the rest, so each has a step of its own."""
    outputs, inputs = product.weight.shape
    rows = graph.add("Reshape", product.x, [-1, inputs])
    peaks = graph.add("ReduceMax", rows, [1], keepdims=0)
    least = np.float32(GELU_DEPTH / GELU_ZERO)
    x_steps = graph.add("Max", graph.add("Div", peaks, np.float32(255 - GELU_ZERO)), least)
    zeros = graph.add("Expand", zero := np.uint8(GELU_ZERO), graph.add("Shape", peaks))
    x = graph.add("QuantizeLinear", rows, x_steps, zeros, axis=0)
    sums, steps = _sums(graph, product, x, graph.constant(zero))
    scaled = graph.add("Mul", graph.add("Mul", sums, steps), graph.add("Unsqueeze", x_steps, [1]))
    shape = graph.add("Concat", graph.add("Shape", product.x, end=-1), [outputs], axis=0)
    return graph.add("Reshape", scaled, shape)


def _sums(graph: Graph, product: Product, x: str, zero: str) -> tuple[str, Array]:
    """The product of the integers, and the step that each of its columns stands for."""
    weight = product.weight
    # Without VNNI, x86 adds the products of two neighbours in 16 bits, which must not overflow.
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    levels, steps = _rounded(weight, np.maximum(_peaks(weight), _peaks(pairs)))
    sums = graph.add("MatMulInteger", x, levels.T, zero)
    return graph.add("Cast", sums, to=TensorProto.FLOAT), steps[:, 0] * product.scale


def _stored_in_bytes(graph: Graph, kernels: Array) -> str:
    """They are still computed with in float32."""
    levels, steps = _rounded(kernels, _peaks(kernels))
    return graph.add("Mul", graph.add("Cast", levels, to=TensorProto.FLOAT), steps)


def _peaks(weight: Array) -> Array:
    """For each output."""
    return np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True, initial=1e-12)


def _rounded(weight: Array, peaks: Array) -> tuple[Array, Array]:
    steps = peaks / np.float32(LEVELS)
    return np.rint(weight / steps).astype(np.int8), steps
