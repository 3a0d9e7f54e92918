"""ONNX Runtime as a peer: a graph of one node a layer, called in each of the two ways that its manual offers."""

import contextlib
import logging
import platform
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, load_from_string, numpy_helper
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from recurra import _core
from recurra._cells import ONNX_GATE_ORDERS, ONNX_NODES, onnx_attributes
from recurra.bench._accuracy import Tensors
from recurra.bench._suite import Row


def _weights(row: Row, layer: torch.nn.RNNBase, index: int) -> dict[str, Any]:
    order = ONNX_GATE_ORDERS[ONNX_NODES[row.cell]]

    def stacked(kind: str) -> Any:
        parts = [getattr(layer, f"{kind}_l{index}{suffix}") for suffix in ("", "_reverse")[: row.directions]]
        return np.stack([part.unflatten(0, (len(order), -1))[order].flatten(0, 1).numpy(force=True) for part in parts])

    biases = np.concatenate([stacked("bias_ih"), stacked("bias_hh")], axis=1)
    return {f"W{index}": stacked("weight_ih"), f"R{index}": stacked("weight_hh"), f"B{index}": biases}


def _graph(row: Row, layer: torch.nn.RNNBase, feeds: dict[str, Any], outputs: Sequence[str]) -> bytes:
    attributes = onnx_attributes(row.cell, row.hidden, "both" if row.directions == 2 else "forward")
    nodes, constants = [], {"shape": np.array([row.steps, row.batch, -1])}
    for index in range(row.layers):
        weights = _weights(row, layer, index)
        constants |= weights
        states = "hc" if row.cell == "lstm" else "h"
        optional = [name * (name in feeds) for name in ("lengths", *(f"{state}0_{index}" for state in states))]
        y = f"y{index}"
        nodes.append(
            helper.make_node(
                ONNX_NODES[row.cell],
                [f"x{index}", *weights, *optional],
                [y, *(f"{state}_n_{index}" for state in states)],
                **attributes,
            )
        )
        if row.directions == 2 and row.batch > 1:
            nodes.append(helper.make_node("Transpose", [y], [y := f"{y}_by_sequence"], perm=[0, 2, 1, 3]))
        nodes.append(helper.make_node("Reshape", [y, "shape"], [f"x{index + 1}"]))
    graph = helper.make_graph(
        nodes,
        row.name,
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feeds.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def _quantized(graph: bytes, per_channel: bool) -> bytes:
    from onnxruntime.quantization import quantize_dynamic

    # Without VNNI its 16-bit sums saturate, and its manual advises weights of 7 bits.
    saturates = platform.machine() == "x86_64" and "vnni" not in _core.extensions("auto")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)  # its advice would land in the table
        path = Path(folder, "int8.onnx")
        quantize_dynamic(load_from_string(graph), path, per_channel=per_channel, reduce_range=saturates)
        return path.read_bytes()


class Session:
    """Its threads spin after a call, so let it go before timing anything else."""

    def __init__(
        self,
        row: Row,
        layer: torch.nn.RNNBase,
        input: torch.Tensor | PackedSequence,
        state: Sequence[torch.Tensor],
        threads: int,
        int8_scales: str | None = None,  # by "tensor" or by "channel"; None is float32
    ) -> None:
        self._row = row
        self._feeds: dict[str, Any] = {}
        if isinstance(input, PackedSequence):
            input, lengths = pad_packed_sequence(input)
            self._feeds["lengths"] = lengths.int().numpy()
        self._feeds["x0"] = input.numpy(force=True)
        for name, part in zip(("h0", "c0"), state, strict=False):
            self._feeds |= {f"{name}_{index}": each.numpy() for index, each in enumerate(part.chunk(row.layers))}
        self._states = ("h_n", "c_n") if row.cell == "lstm" else ("h_n",)
        self._outputs = [f"x{row.layers}", *(f"{name}_{index}" for name in self._states for index in range(row.layers))]

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        graph = _graph(row, layer, self._feeds, self._outputs)
        if int8_scales is not None:
            graph = _quantized(graph, int8_scales == "channel")
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def calls(self) -> list[Callable[[], Sequence[Any]]]:
        """`run`, and `run_with_iobinding` on arrays that were bound beforehand."""
        session, outputs, feeds = self._session, self._outputs, self._feeds
        results = [np.full_like(each, np.nan) for each in session.run(outputs, feeds)]
        binding = session.io_binding()
        for name, value in feeds.items():
            binding.bind_cpu_input(name, value)
        for name, value in zip(outputs, results, strict=True):
            binding.bind_output(name, "cpu", 0, value.dtype, value.shape, value.ctypes.data)
        return [lambda: session.run(outputs, feeds), lambda: session.run_with_iobinding(binding) or results]

    def named(self, results: Sequence[Any]) -> Tensors:
        """The results of a call, laid out as PyTorch's."""
        output, *states = map(torch.from_numpy, results)
        if self._row.packed:
            output = pack_padded_sequence(output, self._row.lengths()).data
        return {"output": output, **dict(zip(self._states, torch.cat(states).chunk(len(self._states)), strict=True))}
