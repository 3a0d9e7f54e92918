"""From an ONNX LSTM, GRU or RNN node."""

import contextlib
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from recurra._cells import GATES, ONNX_GATE_ORDERS
from recurra.model._layers import SCALE, ZERO_POINT, Layers, as_weights
from recurra.model._onnx_activations import cell_of
from recurra.model._onnx_graph import NotConstantError, Scope, open_graph
from recurra.model._onnx_shapes import check_shapes
from recurra.model._warn import warn

_PEEPHOLE_ORDER = [0, 2, 1]  # where each of ours lies among ONNX's
_QUANTIZED = "DynamicQuantizeLSTM"  # ONNX Runtime's own
_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
_GRIDS = ("W_scale", "W_zero_point", "R_scale", "R_zero_point")  # a quantized node's further inputs
_OUTPUTS = ("Y", "Y_h", "Y_c")


def read(path: Path, wanted: str | int | None) -> Layers:
    nodes = list(open_graph(path).nodes())
    found = [
        (node, scope)
        for node, scope in nodes
        if node.op_type == _QUANTIZED or (node.op_type in ONNX_GATE_ORDERS and node.domain in ("", "ai.onnx"))
    ]
    if not found:
        raise ValueError("it has no LSTM, GRU or RNN node" + _written_out({node.op_type for node, _ in nodes}))
    chosen = [each for index, each in enumerate(found) if wanted in (None, index, each[0].name)]
    if len(chosen) != 1:
        cause = f"it has {len(found)} recurrent nodes"
        if wanted is not None:
            cause = f"{len(chosen) or 'none'} of its recurrent nodes match {wanted!r}"
        candidates = "".join(f"\n  {index}: {node.op_type} {node.name!r}" for index, (node, _) in enumerate(found))
        raise ValueError(f"{cause}; choose one with node=, by number or name:{candidates}")
    try:
        return _Node(*chosen[0]).layers()
    except ValueError as error:
        raise ValueError(f"in the {chosen[0][0].op_type} node {chosen[0][0].name!r}, {error}") from None


def _written_out(operators: set[str]) -> str:
    """Exporters do this to a cell that is stepped in a loop, and to options that they cannot map."""
    products = {each for each in operators if "MatMul" in each or "Gemm" in each}
    gates = operators & {"Sigmoid", "HardSigmoid", "Tanh"}
    if not products or not (gates or ("Relu" in operators and operators & {"Loop", "Scan"})):
        return ""
    return (
        f". If it has a recurrent cell, that is written out as products ({', '.join(sorted(products | gates))}), "
        "which Recurra cannot read; export a whole layer, such as torch.nn.LSTM, or load the checkpoint"
    )


class _Node:
    def __init__(self, node: onnx.NodeProto, scope: Scope) -> None:
        self._quantized, self._scope = node.op_type == _QUANTIZED, scope
        self._kind = "LSTM" if self._quantized else node.op_type
        roles = (_INPUTS + _GRIDS)[: 12 if self._quantized else 8 if self._kind == "LSTM" else 6]
        self._inputs = {role: name for role, name in zip(roles, node.input, strict=False) if name}
        self._outputs = {role: name for role, name in zip(_OUTPUTS, node.output, strict=False) if name}
        if any(node.input[len(roles) :]):
            raise ValueError(f"there are {len(node.input)} inputs; it takes at most {len(roles)}")
        self._attributes: dict[str, Any] = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        self._direction = self._attributes.get("direction", b"forward").decode()
        if self._direction not in ("forward", "reverse", "bidirectional"):
            raise ValueError(f"the direction is {self._direction!r}; ONNX has forward, reverse and bidirectional")
        self._layout = self._attributes.get("layout", 0)
        if self._layout not in (0, 1):
            raise ValueError(f"the layout is {self._layout}; ONNX has 0 and 1")
        self._suffixes = ["_l0", "_l0_reverse"][: 2 if self._direction == "bidirectional" else 1]
        self._cell, self._activations = cell_of(self._kind, self._attributes, len(self._suffixes))
        self._coupled = self._kind == "LSTM" and bool(self._attributes.get("input_forget", 0))

    def layers(self) -> Layers:
        """The layout concerns only a node's inputs and outputs, not its weights."""
        cell = self._cell
        ranks = {"W": 3, "R": 3} | {role: 2 for role in "BP" if role in self._inputs}
        given = {role: self._tensor(role, rank) for role, rank in ranks.items()}
        hidden = given["R"].shape[2]
        if self._attributes.get("hidden_size", hidden) != hidden:
            raise ValueError(f"hidden_size is {self._attributes['hidden_size']}, but R is for {hidden} units")
        others = {role: name for role, name in (self._inputs | self._outputs).items() if role not in given}
        constants = self._constants()
        stated = {role: shape for role, name in others.items() if (shape := self._scope.shape(name)) is not None}
        stated |= {role: values.shape for role, values in (given | constants).items()}
        check_shapes(stated, len(self._suffixes), GATES[cell], self._layout)

        order = np.argsort(ONNX_GATE_ORDERS[self._kind]).tolist()  # the way back to PyTorch's
        tensors = {}
        for role, kind in ("W", "weight_ih"), ("R", "weight_hh"):
            tensors[kind, ""] = self._reordered(given[role], order)
            for end in (SCALE, ZERO_POINT) if self._quantized else ():
                tensors[kind, end] = self._reordered(self._by_row(role + end, given[role]), order)
        if "B" in given:
            halves = np.split(given["B"], 2, axis=1)
            tensors["bias_ih", ""], tensors["bias_hh", ""] = (self._reordered(half, order) for half in halves)
        if "P" in given:
            tensors["peepholes", ""] = self._reordered(given["P"], _PEEPHOLE_ORDER).reshape(-1, 3, hidden)
        for role in (role for role, values in constants.items() if values.any()):
            message = f"the node's {role} is the constant {self._inputs[role]!r}, which a Model does not hold"
            warn(f"{message}; pass it in each call's {'lengths' if role == 'sequence_lens' else 'state'}")
        return Layers(
            cell,
            {
                kind + suffix + end: tensors[kind, end][index]
                for index, suffix in enumerate(self._suffixes)
                for kind, end in tensors
            },
            reverse=self._direction == "reverse",
            gate_clip=float(self._attributes.get("clip", math.inf)),
            reset_before=self._kind == "GRU" and not self._attributes.get("linear_before_reset", 0),
            batch_first=bool(self._layout),
            activations=self._activations,
            coupled=self._coupled and bool(self._activations),
        )

    def _constant(self, role: str) -> NDArray[Any]:
        if role not in self._inputs:
            raise ValueError(f"the input {role} is missing")
        try:
            values = self._scope.constant(self._inputs[role])
        except NotConstantError as error:
            raise ValueError(f"{role} is not a constant: it depends on {error}") from None
        if not self._quantized or role.removesuffix(ZERO_POINT) not in ("W", "R"):
            return as_weights(role, values)
        if values.dtype not in (np.int8, np.uint8) or values.dtype != self._scope.constant(self._inputs[role[0]]).dtype:
            raise ValueError(f"{role} holds {values.dtype}; weights and their zero points are both int8, or both uint8")
        return values if values.dtype == np.int8 else (values ^ 128).view(np.int8)

    def _by_row(self, role: str, matrix: NDArray[Any]) -> NDArray[Any]:
        """Scales or zero points, of which a direction has one, or one for each row."""
        values, shape = self._constant(role), matrix.shape[:2]
        if values.shape not in (shape, shape[:1]):
            raise ValueError(f"{role} has shape {values.shape}, but the rest of it calls for {shape} or {shape[:1]}")
        return np.broadcast_to(values.reshape(len(values), -1), shape)

    def _tensor(self, role: str, dimensions: int) -> NDArray[Any]:
        values = self._constant(role)
        if values.ndim != dimensions or len(values) != len(self._suffixes):
            raise ValueError(
                f"{role} has shape {values.shape}; a {self._direction} node needs {dimensions} axes, "
                f"the first of {len(self._suffixes)}"
            )
        return values.swapaxes(1, 2) if self._quantized and dimensions == 3 else values

    def _reordered(self, values: NDArray[Any], order: list[int]) -> NDArray[Any]:
        gates = np.split(values, len(order), axis=1)
        gates = [gates[index] for index in order]
        if self._coupled and not self._activations:
            # 1 - sigmoid(z) is sigmoid(-z). Quantized weights change sign through their scales.
            gates[1] = gates[0] if values.dtype == np.int8 else -gates[0]
        return np.ascontiguousarray(np.concatenate(gates, axis=1))

    def _constants(self) -> dict[str, Any]:
        """Those of the inputs that belong to a call, but that the file fixes."""
        constants: dict[str, Any] = {}
        for role in (role for role in ("sequence_lens", "initial_h", "initial_c") if role in self._inputs):
            with contextlib.suppress(NotConstantError):
                constants[role] = self._scope.constant(self._inputs[role])
        return constants
