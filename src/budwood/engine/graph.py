"""An ONNX graph in the making, over one pool of constants in which nothing is repeated."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnxruntime

from budwood.engine.cache import Array, Arrays
from budwood.engine.protos import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    declared,
    node_of,
    type_of,
)

OPSET = 20
IR_VERSION = 9  # the oldest that has this opset, so that older runtimes load it
MOST_BYTES_OF_SHAPE = 1024  # a larger constant is none that shape inference must read

Values = Mapping[str, str]  # their names in the graph, by what they mean


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Array] = {}
        self._numbers = count()

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, value: Any) -> str:
        array = np.asarray(value, order="C")
        self.constants[name := name_of(array)] = array
        return name

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """A node of one output. An input is a value's name, or else a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(node_of(operator, names, [output := self.name()], **attributes))
        return output

    def place_of_greatest(self, vector: str) -> str:
        return self.add("ArgMax", vector, axis=0, keepdims=0)

    def paste(self, nodes: Iterable[NodeProto], inputs: Values, outputs: Iterable[str]) -> Values:
        """A copy of the nodes, which reads these values in place of its inputs."""
        names = dict(inputs)
        for node in nodes:
            names |= {name: self.name() for name in node.output if name}
            read, made = ([names.get(n, n) for n in each] for each in (node.input, node.output))
            copy = NodeProto(op_type=node.op_type, input=read, output=made)
            copy.attribute.extend(node.attribute)
            self.nodes.append(copy)
        return {name: names.get(name, name) for name in outputs}

    def choose(
        self, index: str, branches: Sequence[Callable[[], Values]], first: int = 0
    ) -> Values:
        """Runs only the branch of this index. The Ifs are balanced, as protobuf limits nesting."""
        if len(branches) == 1:
            return branches[0]()
        half = len(branches) // 2
        low, names = self._body(lambda: self.choose(index, branches[:half], first))
        high, _ = self._body(lambda: self.choose(index, branches[half:], first + half))
        is_low = self.add("Less", index, first + half)
        return self._control("If", [is_low], names, then_branch=low, else_branch=high)

    def repeat(self, times: str, step: Callable[[str], Values]) -> Values:
        """Runs the step for each index, and stacks its outputs."""
        index = declared(self.name(), np.int64, [])
        goes_on = declared(self.name(), bool, [])
        body, names = self._body(lambda: {"": goes_on.name, **step(index.name)}, index, goes_on)
        return self._control("Loop", [times, self.constant(True)], names[1:], body=body)

    def model(
        self, inputs: Sequence[ValueInfoProto], outputs: Mapping[str, ValueInfoProto]
    ) -> ModelProto:
        """`outputs` are by value. The large constants are `declared_only`."""
        naming = [node_of("Identity", [v], [own.name]) for v, own in outputs.items()]
        nodes = needed([*self.nodes, *naming], [each.name for each in outputs.values()])
        graph = GraphProto(name="budwood", node=nodes, input=inputs, output=outputs.values())
        model = ModelProto(graph=graph, ir_version=IR_VERSION, producer_name="budwood")
        model.opset_import.add(domain="", version=OPSET)
        for name in sorted(self.constants.keys() & read_by(nodes)):
            array = self.constants[name]
            tensor = model.graph.initializer.add(name=name, dims=array.shape)
            tensor.data_type = type_of(array.dtype)
            if array.nbytes <= MOST_BYTES_OF_SHAPE:
                tensor.raw_data = array.tobytes()
            else:
                tensor.data_location = TensorProto.EXTERNAL
                tensor.external_data.add(key="location", value="memory")
        return model

    def session(
        self, inputs: Sequence[ValueInfoProto], outputs: Values, *, optimised: bool = True
    ) -> Callable[[Arrays], Arrays]:
        """On one thread: images side by side fill the cores better, and never wait for another."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        named = {
            self.add("Identity", v): ValueInfoProto(name=self.name()) for v in outputs.values()
        }
        model = self.model(inputs, named)
        large = [tensor.name for tensor in declared_only(model)]
        tensors = [onnxruntime.OrtValue.ortvalue_from_numpy(self.constants[n]) for n in large]
        if large:
            options.add_external_initializers(large, tensors)
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        return lambda given: dict(zip(outputs, session.run(None, given), strict=True))

    def _body(self, fill: Callable[[], Values], *inputs: ValueInfoProto) -> tuple[Any, list[str]]:
        outer, self.nodes = self.nodes, []
        values = dict(sorted(fill().items()))
        own = [self.add("Identity", value) for value in values.values()]
        nodes, self.nodes = self._with_own_kernels(needed(self.nodes, own)), outer
        outputs = [ValueInfoProto(name=name) for name in own]
        return GraphProto(name=self.name(), node=nodes, input=inputs, output=outputs), list(values)

    def _with_own_kernels(self, nodes: list[NodeProto]) -> list[NodeProto]:
        """ONNX Runtime's quick convolutions need copies of any constants of an outer graph."""
        self.nodes = []
        for node in (node for node in nodes if node.op_type == "Conv"):
            for place, name in enumerate(node.input):
                if name in self.constants:
                    node.input[place] = self.add("Reshape", name, self.constants[name].shape)
        return [*self.nodes, *nodes]

    def _control(self, operator: str, inputs: list[str], names: list[str], **bodies: Any) -> Values:
        values = {name: self.name() for name in names}
        self.nodes.append(node_of(operator, inputs, list(values.values()), **bodies))
        return values


def declared_only(model: ModelProto) -> list[TensorProto]:
    return [tensor for tensor in model.graph.initializer if tensor.external_data]


def name_of(array: Array) -> str:
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    digest.update(array.data)
    return f"c{digest.hexdigest()[:24]}"


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted.update(read_by([node]))
            kept.append(node)
    return kept[::-1]


def read_by(nodes: Iterable[NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from read_by(attribute.g.node)
