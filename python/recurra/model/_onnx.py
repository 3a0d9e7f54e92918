"""From an ONNX LSTM, GRU or RNN node."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from recurra._cells import ONNX_GATE_ORDERS
from recurra.model._layers import Array, Layers, as_weights
from recurra.model._onnx_graph import NotConstantError, Scope, open_graph

_PEEPHOLE_ORDER = [0, 2, 1]  # where each of ours lies among ONNX's
_CELLS: dict[str, dict[tuple[str, ...], str]] = {
    "LSTM": {("sigmoid", "tanh", "tanh"): "lstm"},
    "GRU": {("sigmoid", "tanh"): "gru"},
    "RNN": {("tanh",): "tanh", ("relu",): "relu"},
}
_QUANTIZED = "DynamicQuantizeLSTM"
_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")


def read(path: Path, wanted: str | int | None) -> Layers:
    found = [
        (node, scope)
        for node, scope in open_graph(path).nodes()
        if node.op_type == _QUANTIZED or (node.op_type in _CELLS and node.domain in ("", "ai.onnx"))
    ]
    if not found:
        raise ValueError("it has no LSTM, GRU or RNN node")
    chosen = [each for index, each in enumerate(found) if wanted in (None, index, each[0].name)]
    if chosen and all(node.op_type == _QUANTIZED for node, _ in chosen):
        names = ", ".join(repr(node.name) for node, _ in chosen)
        raise ValueError(f"{_QUANTIZED} is quantized, which Recurra does not run ({names}); use the unquantized file")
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


class _Node:
    def __init__(self, node: onnx.NodeProto, scope: Scope) -> None:
        self._kind, self._scope = node.op_type, scope
        self._inputs = {role: name for role, name in zip(_INPUTS, node.input, strict=False) if name}
        self._attributes: dict[str, Any] = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        self._direction = self._attributes.get("direction", b"forward").decode()
        if self._direction not in ("forward", "reverse", "bidirectional"):
            raise ValueError(f"the direction is {self._direction!r}; ONNX has forward, reverse and bidirectional")
        self._suffixes = ["_l0", "_l0_reverse"][: 2 if self._direction == "bidirectional" else 1]

    def layers(self) -> Layers:
        """The layout concerns only a node's inputs and outputs, not its weights."""
        order = np.argsort(ONNX_GATE_ORDERS[self._kind]).tolist()  # the way back to PyTorch's
        tensors = {
            "weight_ih": self._reordered(self._tensor("W", 3), order),
            "weight_hh": self._reordered(self._tensor("R", 3), order),
        }
        hidden = tensors["weight_hh"].shape[2]
        if self._attributes.get("hidden_size", hidden) != hidden:
            raise ValueError(f"hidden_size is {self._attributes['hidden_size']}, but R is for {hidden} units")
        if "B" in self._inputs:
            halves = np.array_split(self._tensor("B", 2), 2, axis=1)
            tensors["bias_ih"], tensors["bias_hh"] = (self._reordered(half, order) for half in halves)
        if "P" in self._inputs:
            peepholes = self._reordered(self._tensor("P", 2), _PEEPHOLE_ORDER)
            tensors["peepholes"] = peepholes.reshape(len(peepholes), 3, -1)
        self._warn_of_constants()
        return Layers(
            self._cell(),
            {kind + suffix: tensors[kind][index] for index, suffix in enumerate(self._suffixes) for kind in tensors},
            reverse=self._direction == "reverse",
            gate_clip=float(self._attributes.get("clip", math.inf)),
            reset_before=self._kind == "GRU" and not self._attributes.get("linear_before_reset", 0),
        )

    def _cell(self) -> str:
        known = _CELLS[self._kind]
        default = next(iter(known))
        given = [name.decode() for name in self._attributes.get("activations", [])]
        # An RNN's default has two entries, even for one direction.
        used = tuple(name.lower() for name in given[: len(default) * len(self._suffixes)])
        for activations, cell in known.items():
            if used in ((), activations * len(self._suffixes)):
                return cell
        supported = " or ".join(", ".join(activations).title() for activations in known)
        raise ValueError(f"the activations are {', '.join(given)}; Recurra has {supported}, alike in each direction")

    def _tensor(self, role: str, dimensions: int) -> Array:
        if role not in self._inputs:
            raise ValueError(f"the input {role} is missing")
        try:
            values = as_weights(role, self._scope.constant(self._inputs[role]))
        except NotConstantError as error:
            raise ValueError(f"{role} is not a constant: it depends on {error}") from None
        if values.ndim != dimensions or len(values) != len(self._suffixes):
            raise ValueError(
                f"{role} has shape {values.shape}; a {self._direction} node needs {dimensions} axes, "
                f"the first of {len(self._suffixes)}"
            )
        return values

    def _reordered(self, values: Array, order: list[int]) -> Array:
        if values.shape[1] % len(order):
            raise ValueError(f"a tensor of shape {values.shape} does not divide into {len(order)} gates")
        gates = np.split(values, len(order), axis=1)
        gates = [gates[index] for index in order]
        if self._kind == "LSTM" and self._attributes.get("input_forget", 0):
            gates[1] = -gates[0]  # 1 - sigmoid(z) is sigmoid(-z)
        return np.concatenate(gates, axis=1)

    def _warn_of_constants(self) -> None:
        for role, keyword in ("initial_h", "state"), ("initial_c", "state"), ("sequence_lens", "lengths"):
            try:
                lost = role in self._inputs and self._scope.constant(self._inputs[role]).any()
            except NotConstantError:
                continue
            if lost:
                message = f"the node's {role} is the constant {self._inputs[role]!r}, which a Model does not hold"
                warnings.warn(f"{message}; pass it in each call's {keyword}", stacklevel=5)
