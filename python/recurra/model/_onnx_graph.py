"""Finding nodes in an ONNX file, and the constants that they read."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator


class NotConstantError(Exception):
    """A value is known only when the graph runs. The argument says what it depends on."""


@dataclass(frozen=True)
class _File:
    folder: str
    opsets: dict[str, int]


class Scope:
    """A graph, which also sees the values of those around it."""

    def __init__(self, graph: onnx.GraphProto, file: _File, outer: "Scope | None" = None) -> None:
        self._graph, self._file, self._outer = graph, file, outer
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {output: node for node in graph.node for output in node.output}
        self._known: dict[str, NDArray[Any]] = {}

    def nodes(self) -> Iterator[tuple[onnx.NodeProto, "Scope"]]:
        """Every node, those of subgraphs too, in the file's order."""
        for node in self._graph.node:
            yield node, self
            for graph in _subgraphs(node):
                yield from Scope(graph, self._file, self).nodes()

    def constant(self, name: str) -> NDArray[Any]:
        """Exporters often leave weights as slices and concatenations of other constants; this works them out."""
        if name not in self._known:
            self._known[name] = self._evaluate(name)
        return self._known[name]

    def _evaluate(self, name: str) -> NDArray[Any]:
        if name in self._initializers:
            return self._array(self._initializers[name])
        if name not in self._producers:
            if self._outer is None or any(value.name == name for value in self._graph.input):
                raise NotConstantError(f"the graph's input {name!r}")
            return self._outer.constant(name)
        node = self._producers[name]
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            return self._array(node.attribute[0].t)
        if _subgraphs(node) or node.op_type.startswith("Random"):
            raise NotConstantError(f"the {node.op_type} node that gives {name!r}")
        inputs = {each: self.constant(each) for each in node.input if each}
        try:
            (value,) = ReferenceEvaluator(node, opsets=self._file.opsets).run([name], inputs)
        except Exception as error:  # an operator's implementation may raise anything
            raise NotConstantError(f"a {node.op_type} node that onnx cannot evaluate ({error})") from None
        return np.asarray(value)

    def _array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        try:
            return onnx.numpy_helper.to_array(tensor, self._file.folder)
        except (onnx.checker.ValidationError, OSError, TypeError, ValueError) as error:
            raise ValueError(f"the data of the tensor {tensor.name!r} is missing or truncated ({error})") from None


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)]


def open_graph(path: Path) -> Scope:
    """External data is read only as it is needed."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise ValueError(f"it is truncated, or not an ONNX file ({error})") from None
    if not model.HasField("graph"):
        raise ValueError("it has no graph, so it is truncated, or not an ONNX file")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    return Scope(model.graph, _File(str(path.parent), {each.domain: each.version for each in model.opset_import}))
