"""A network's linear layers among its nodes, each with all the later work that it can take in."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from budwood.engine.cache import Array, Arrays
from budwood.engine.graph import read_by
from budwood.engine.protos import NodeProto, node_of

PLAIN_SETTINGS = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}.items()


@dataclass
class Product:
    """output = (x @ weight.T) * scale + bias."""

    x: str
    output: str
    weight: Array
    scale: Array
    bias: Array
    follows_gelu: bool


def with_products(
    nodes: Sequence[NodeProto],
    outputs: Collection[str],
    weights: Arrays,
    constants: Arrays,
    merges_terms: bool,
) -> list[NodeProto | Product]:
    """The same function, in which each product by one of the weights is a `Product`.

    It takes in the scales and shifts that follow it and, with `merges_terms`, a low-rank term.
    """
    readers = Counter([*read_by(nodes), *outputs])
    makers = {node.output[0]: node for node in nodes}
    matrices = {name: weight for name, weight in weights.items() if weight.ndim == 2}
    ends: dict[str, Product] = {}  # by the value that holds its result so far

    def follows_gelu(value: str) -> bool:
        if value in makers and makers[value].op_type in ("Reshape", "Identity"):
            return follows_gelu(makers[value].input[0])
        return value in makers and makers[value].op_type == "Gelu"

    def begun(node: NodeProto) -> Product | None:
        if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in matrices:
            return None
        x, name, *added = node.input
        settings, matrix = _settings(node), matrices[name]
        weight = matrix if settings.pop("transB", 0) else matrix.T
        ones = np.ones(len(weight), np.float32)
        bias = constants.get(added[0]) if added else 0 * ones
        if not settings.items() <= PLAIN_SETTINGS or bias is None or bias.ndim > 1:
            return None
        return Product(x, node.output[0], weight, ones, bias * ones, follows_gelu(x))

    def takes_in(product: Product, node: NodeProto, others: list[str]) -> bool:
        """Changes the product so that the node has nothing left to do, if it can."""
        if node.op_type in ("Add", "Mul"):
            if (row := constants.get(others[0])) is None or row.shape not in (
                (),
                product.bias.shape,
            ):
                return False
            if node.op_type == "Add":
                product.bias = product.bias + row
            else:
                product.scale, product.bias = product.scale * row, product.bias * row
            return True
        if merges_terms and node.op_type == "Gemm" and (term := low_rank_term(product, node)):
            left, right = term
            product.weight = product.weight + right.T @ left.T
            return True
        return False

    def low_rank_term(product: Product, node: NodeProto) -> tuple[Array, Array] | None:
        """L and R, if the node adds (x @ L) @ R to the product as it was begun."""
        narrowing = makers.get(node.input[0])
        if not narrowing or narrowing.op_type != "MatMul" or node.input[2:] != [product.output]:
            return None
        (x, left), right = narrowing.input, node.input[1]
        is_plain = x == product.x and _settings(node).items() <= PLAIN_SETTINGS
        is_known = left in constants and right in constants
        return (constants[left], constants[right]) if is_plain and is_known else None

    def keeps_rows(product: Product, node: NodeProto) -> bool:
        shape = constants.get(node.input[1]) if node.op_type == "Reshape" else None
        return shape is not None and shape[-1:].tolist() == [len(product.weight)]

    def rewritten(node: NodeProto) -> NodeProto | Product:
        if node.op_type == "Transpose" and node.input[0] in matrices:
            matrices[node.output[0]] = matrices[node.input[0]].T
        if product := begun(node):
            ends[node.output[0]] = product
            return product
        for value in (value for value in node.input if value in ends and readers[value] == 1):
            if keeps_rows(ends[value], node):
                ends[node.output[0]] = ends[value]
            elif takes_in(ends[value], node, [each for each in node.input if each != value]):
                ends[node.output[0]] = ends[value]
                return node_of("Identity", [value], node.output)
        return node

    return list(map(rewritten, nodes))


def _settings(node: NodeProto) -> dict[str, float]:
    return {each.name: each.f or each.i for each in node.attribute}
