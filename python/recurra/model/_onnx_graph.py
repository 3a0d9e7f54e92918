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

from recurra.model import _file_kinds

Shape = tuple[int | None, ...]  # None is a size that the file leaves open


class NotConstantError(Exception):
    """A value is known only when the graph runs. The argument says what it depends on."""


@dataclass(frozen=True)
class _File:
    path: Path
    opsets: dict[str, int]

    def external_data(self, tensor: onnx.TensorProto) -> bytes:
        """onnx itself follows no link, and a Hugging Face cache is made of them."""
        info = onnx.external_data_helper.ExternalDataInfo(tensor)
        if Path(info.location).is_absolute() or ".." in Path(info.location).parts:
            raise ValueError(f"{info.location!r} is outside the model's folder")
        beside = [model.parent / info.location for model in (self.path, self.path.resolve())]
        data = next(filter(Path.is_file, beside), None)
        if data is None:
            raise ValueError(f"there is no file {str(beside[0])!r}")
        if _file_kinds.kind_of(data) == _file_kinds.LFS_POINTER:
            raise ValueError(f"{info.location!r} is {_file_kinds.LFS_POINTER}")
        with data.open("rb") as file:
            file.seek(info.offset or 0)
            return file.read(-1 if info.length is None else min(info.length, data.stat().st_size))


class Scope:
    """A graph, which also sees the values of those around it."""

    def __init__(self, graph: onnx.GraphProto, file: _File, outer: "Scope | None" = None) -> None:
        self._graph, self._file, self._outer = graph, file, outer
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {output: node for node in graph.node for output in node.output}
        self._declared = {value.name: value.type for value in (*graph.value_info, *graph.output, *graph.input)}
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

    def shape(self, name: str) -> Shape | None:
        """That of an initializer, or else the declared one, if there is any."""
        if name in self._initializers:
            return tuple(self._initializers[name].dims)
        if name not in self._declared:
            return None if self._outer is None else self._outer.shape(name)
        declared = self._declared[name].tensor_type
        sizes = (axis.dim_value if axis.dim_value > 0 else None for axis in declared.shape.dim)
        return tuple(sizes) if declared.HasField("shape") else None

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
            if onnx.external_data_helper.uses_external_data(tensor):
                data = self._file.external_data(tensor)
                return onnx.numpy_helper.to_array(
                    onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
                )
            return onnx.numpy_helper.to_array(tensor)
        except (OSError, TypeError, ValueError) as error:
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
    return Scope(model.graph, _File(path, {each.domain: each.version for each in model.opset_import}))
