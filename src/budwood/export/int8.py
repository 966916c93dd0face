"""A network's weights in eight bits, and its linear layers' products too, in standard ONNX."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

# On an x86 CPU without VNNI, two products of full bytes overflow the 16 bits that sum them.
PRODUCT_LEVELS = 63
STORED_LEVELS = 127
FEWEST_VALUES = 16_384  # a smaller weight saves little, and each of its values matters more

FLOAT = TensorProto.FLOAT
Array = NDArray[Any]


@dataclass(frozen=True)
class Quantiser:
    name: Callable[[], str]  # of a new value in the graph
    constant: Callable[[Array], str]
    constants: Mapping[str, Array]

    def apply(self, nodes: Sequence[NodeProto], frozen: Collection[str]) -> list[NodeProto]:
        """`frozen` names the network's weights. Routers and heads lose no precision."""
        nodes = self._with_integer_products(nodes, frozen)
        read = dict.fromkeys(name for node in nodes for name in node.input)
        expanding: list[NodeProto] = []
        renamed = {}
        for name in filter(self._is_large, read):
            weight, renamed[name] = self.constants[name], self.name()
            if name in frozen and weight.ndim == 4:
                expanding += self._from_bytes(weight, renamed[name])
            elif np.abs(weight).max() < 6e4 and np.array_equal(weight.astype(np.float16), weight):
                halves = self.constant(weight.astype(np.float16))
                expanding.append(helper.make_node("Cast", [halves], [renamed[name]], to=FLOAT))
            else:
                del renamed[name]
        for node in nodes:
            node.input[:] = [renamed.get(name, name) for name in node.input]
        return expanding + nodes  # A runtime expands the weights once, as it loads the graph.

    def _is_large(self, name: str) -> bool:
        weight = self.constants.get(name)
        return weight is not None and weight.dtype == np.float32 and weight.size >= FEWEST_VALUES

    def _with_integer_products(
        self, nodes: Sequence[NodeProto], frozen: Collection[str]
    ) -> list[NodeProto]:
        """An input's scale is measured as it comes, and the graph takes one image at a time."""
        weights = {name: self.constants[name] for name in filter(self._is_large, frozen)}
        matrices = {name: weight for name, weight in weights.items() if weight.ndim == 2}
        changed: list[NodeProto] = []
        for node in nodes:
            if node.op_type == "Transpose" and node.input[0] in matrices:
                matrices[node.output[0]] = matrices[node.input[0]].T
            settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            is_transposed = settings.pop("transB", 0)
            is_plain = settings.items() <= {"alpha": 1, "beta": 1, "transA": 0}.items()
            if node.op_type in ("MatMul", "Gemm") and node.input[1] in matrices and is_plain:
                matrix = matrices[node.input[1]]
                changed += self._product(node, matrix.T if is_transposed else matrix)
            else:
                changed.append(node)
        return changed

    def _product(self, node: NodeProto, matrix: Array) -> Iterator[NodeProto]:
        levels, steps = rounded(matrix, PRODUCT_LEVELS, axis=0)
        x, x_step, x_zero, sums, floats, step, product = (self.name() for _ in range(7))
        yield helper.make_node("DynamicQuantizeLinear", node.input[:1], [x, x_step, x_zero])
        yield helper.make_node("MatMulInteger", [x, self.constant(levels), x_zero], [sums])
        yield helper.make_node("Cast", [sums], [floats], to=FLOAT)
        yield helper.make_node("Mul", [x_step, self.constant(steps[0])], [step])
        yield helper.make_node("Mul", [floats, step], [product])
        bias = node.input[2:]
        yield helper.make_node("Add" if bias else "Identity", [product, *bias], node.output)

    def _from_bytes(self, kernel: Array, name: str) -> Iterator[NodeProto]:
        """Convolutions are stored in eight bits, and computed in float32."""
        (levels, steps), floats = rounded(kernel, STORED_LEVELS, axis=(1, 2, 3)), self.name()
        yield helper.make_node("Cast", [self.constant(levels)], [floats], to=FLOAT)
        yield helper.make_node("Mul", [floats, self.constant(steps)], [name])


def rounded(weight: Array, most: int, axis: int | tuple[int, ...]) -> tuple[Array, Array]:
    """Integers from -most to most, and the step that each slice's stand for."""
    steps = np.maximum(np.abs(weight).max(axis=axis, keepdims=True), 1e-12) / np.float32(most)
    return np.ascontiguousarray(np.rint(weight / steps), np.int8), steps
