"""Linear layers in eight bits, on graphs that are made by hand."""

import numpy as np
import pytest

from budwood.engine.graph import Graph
from budwood.engine.int8 import quantise
from budwood.engine.protos import declared

WIDE, NARROW = 257, 64


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def rounded(layer, x, weight, merges_terms=False):
    """The graph in eight bits, and the error of each row of its output as a share of that row."""
    results = []
    for int8 in (False, True):
        graph = Graph()
        y = layer(graph, name := graph.constant(weight))
        if int8:
            quantise(graph, 0, [y], [name], merges_terms)
        results.append(graph.session([declared("x", x.dtype, x.shape)], {"y": y})({"x": x})["y"])
    exact, fast = results
    assert exact.shape == fast.shape and not np.array_equal(exact, fast)
    return graph, np.linalg.norm(fast - exact, axis=-1) / np.linalg.norm(exact, axis=-1)


def test_weights_take_whole_bytes_but_no_two_overflow_sixteen_bits():
    brightest = np.ones((5, WIDE), np.float32)
    weight = np.abs(normal(WIDE, NARROW))
    graph, errors = rounded(lambda graph, w: graph.add("MatMul", "x", w), brightest, weight)
    (levels,) = (each.astype(int) for each in graph.constants.values() if each.dtype == np.int8)
    assert levels.max() > 100 and 255 * (levels[:-1:2] + levels[1::2]).max() < 2**15
    assert errors.max() < 0.005


def test_a_vast_token_does_not_round_the_others_away():
    x = normal(2, 5, WIDE)
    x[0, 0] *= 200
    x[0, 1] = -np.abs(x[0, 1])

    def layer(graph, weight):
        return graph.add("MatMul", graph.add("Gelu", "x"), weight)

    assert rounded(layer, x, normal(WIDE, NARROW))[1].max() < 0.03


@pytest.mark.parametrize("merges_terms", [False, True])
def test_a_layer_takes_in_its_scale_and_on_request_its_low_rank_term(merges_terms):
    def layer(graph, weight):
        y = graph.add("Gemm", "x", weight, 9 * normal(NARROW), transB=1)
        y = graph.add("Gemm", graph.add("MatMul", "x", normal(WIDE, 3)), normal(3, NARROW), y)
        return graph.add("Mul", graph.add("Reshape", y, [1, 5, NARROW]), normal(NARROW))

    graph, errors = rounded(layer, normal(5, WIDE), normal(NARROW, WIDE), merges_terms)
    operators = [node.op_type for node in graph.nodes]
    assert (operators.count("Gemm"), operators.count("Mul")) == ((0, 2) if merges_terms else (1, 3))
    assert errors.max() < 0.03


def test_a_product_that_is_read_twice_takes_in_nothing():
    def layer(graph, weight):
        y = graph.add("MatMul", "x", weight)
        return graph.add("Add", graph.add("Mul", y, normal(NARROW)), y)

    assert rounded(layer, normal(5, WIDE), normal(WIDE, NARROW))[1].max() < 0.03
