"""ONNX's messages without the rest of its package, whose import would be a third of a start."""

from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from onnx import GraphProto as GraphProto
    from onnx import ModelProto as ModelProto
    from onnx import NodeProto, TensorProto, ValueInfoProto
else:
    _spec = PathFinder.find_spec("onnx_ml_pb2", find_spec("onnx").submodule_search_locations)
    _spec.loader.exec_module(_messages := module_from_spec(_spec))
    globals().update({name: x for name, x in vars(_messages).items() if name.endswith("Proto")})


def type_of(dtype: Any) -> int:
    name = np.dtype(dtype).name
    name = {"float32": "float", "float64": "double"}.get(name, name)
    return TensorProto.DataType.Value(name.upper())


def declared(name: str, dtype: Any, shape: Sequence[int | str]) -> ValueInfoProto:
    """A size that is free has a name."""
    sizes = [{"dim_param" if isinstance(size, str) else "dim_value": size} for size in shape]
    kind: Any = {"tensor_type": {"elem_type": type_of(dtype), "shape": {"dim": sizes}}}
    return ValueInfoProto(name=name, type=kind)


def node_of(
    operator: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any
) -> NodeProto:
    """An attribute is a whole number or a graph."""
    node = NodeProto(op_type=operator, input=inputs, output=outputs)
    for name, value in attributes.items():
        kind, field = ("INT", "i") if isinstance(value, int) else ("GRAPH", "g")
        node.attribute.add(name=name, type=kind, **{field: value})
    return node
