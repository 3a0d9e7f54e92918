"""The way from a layer, ours or PyTorch's, to the engine: direct, or through an operator if a graph is recorded.

`recurra::rnn` is a whole call, with the layer's own arguments. Exported programs store it, so its schema may only grow
at the end. It is composite: whoever runs or lowers a graph takes it apart, knowing by then if gradients are needed.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.rnn import PackedSequence

from recurra.nn import _ambient, _autograd, _onnx, _passes, _shortcut
from recurra.nn._arguments import as_lengths, permute_states, prepare, split_states
from recurra.nn._call import KEY, Call, Operands, Stack, Tensors
from recurra.nn._tracers import is_exporting, is_recorded, is_transformed, outside_dynamo

TRANSFORMS_KEY = "FuncTorchDynamicLayerFrontMode"


def run(
    stack: Stack,
    batch_first: bool,
    source: Any,
    hx: Any,
    lengths: Any,
    resets: Any,
    weights: Operands,
    cells: bool,
    for_cell: bool = False,
) -> tuple[Any, ...]:
    """Return y, hn, cn and the cell states, laid out as PyTorch would. The last two may be None.

    `for_cell` obeys the TF32 switch of matrix products, in the place of cuDNN's.
    """
    if is_dynamo_compiling() and isinstance(source, Tensor) and not is_transformed():
        # The compiled graph and its caches depend on the switches. An exported one obeys those of its day.
        ambient = None if is_exporting() else _ambient.text_for_cell if for_cell else _ambient.text
        return _record(stack, batch_first, source, hx, lengths, resets, weights, cells, ambient)
    return _run_directly(stack, batch_first, source, hx, lengths, resets, weights, cells, for_cell)


@outside_dynamo
def _run_directly(
    stack: Stack,
    batch_first: bool,
    source: Any,
    hx: Any,
    lengths: Any,
    resets: Any,
    weights: Operands,
    cells: bool,
    for_cell: bool,
) -> tuple[Any, ...]:
    if is_recorded():
        if isinstance(source, PackedSequence):
            raise NotImplementedError("a PackedSequence cannot be exported or traced; pass padded input and lengths=")
        return _record(stack, batch_first, source, hx, lengths, resets, weights, cells, None)
    h0, c0 = split_states(hx, stack[0], source)
    ambient, plain = _ambient.read(for_cell), h0 is not None and lengths is None and resets is None and not cells
    step = plain and _shortcut.key_of(stack, batch_first, ambient, source)
    if step and (outputs := _shortcut.run(step, source, h0, c0, weights)):
        return outputs
    call, operands = prepare(stack, batch_first, ambient, source, h0, c0, lengths, resets, weights, cells)
    outputs = _finish(_autograd.run, call, operands, source, batch_first)
    if step:
        _shortcut.remember(step, source, call, operands)
    return outputs


def run_traced_projection(stack: Stack, batch_first: bool, x: Tensor, hx: Any, weights: Operands) -> tuple[Any, ...]:
    """As `run`, for the older ONNX exporter."""
    h0, c0 = split_states(hx, stack[0], x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit._trace.TracerWarning)  # of the sizes that are checked
        call, operands = prepare(stack, batch_first, _ambient.read(), x, h0, c0, None, None, weights, False)
    return _finish(_onnx.run, call, operands, x, batch_first)


def _finish(
    compute: Callable[[Call, Operands], Tensors], call: Call, operands: list[Any], source: Any, batch_first: bool
) -> tuple[Any, ...]:
    if call.settings.dropout and compute is not _onnx.run:
        # One random operation, so that seeds, checkpoints and graph replays treat the masks as they do PyTorch's.
        operands[KEY] = torch.randint(2**63 - 1, (1,), device=operands[0].device)
    outputs: tuple[Any, ...] = compute(call, operands)
    if call.packed is not None:
        y, hn, cn, cells = outputs
        y, cells = (None if data is None else PackedSequence(data, *source[1:]) for data in (y, cells))
        if source.unsorted_indices is not None:
            hn, cn = permute_states((hn, cn), source.unsorted_indices)
        return y, hn, cn, cells
    if source.ndim == 2:
        return tuple(None if output is None else output.squeeze(1) for output in outputs)
    if batch_first:
        y, hn, cn, cells = outputs
        return y.transpose(0, 1), hn, cn, None if cells is None else cells.transpose(0, 1)
    return outputs


def _record(
    stack: Stack,
    batch_first: bool,
    x: Tensor,
    hx: Any,
    lengths: Any,
    resets: Any,
    weights: Operands,
    cells: bool,
    ambient: str | None,
) -> tuple[Any, ...]:
    h0, c0 = split_states(hx, stack[0], x)
    lengths = None if lengths is None else as_lengths(lengths)
    outputs = torch.ops.recurra.rnn.default(x, h0, c0, lengths, resets, weights, *stack, batch_first, cells, ambient)
    return (*outputs, None, None)[:4]


@outside_dynamo
def _rnn(x: Tensor, h0: Any, c0: Any, lengths: Any, resets: Any, weights: list[Tensor], *options: Any) -> list[Tensor]:
    stack: Any = options[:9]
    batch_first, cells, *text = options[9:]  # the dispatcher leaves out an argument that has its default
    ambient = _ambient.parse(text[0]) if text else _ambient.read()
    call, operands = prepare(stack, batch_first, ambient, x, h0, c0, lengths, resets, weights, cells)
    compute = _autograd.run
    if is_recorded():
        compute = _onnx.run if torch.onnx.is_in_onnx_export() else _passes.run
    return [output for output in _finish(compute, call, operands, x, batch_first) if output is not None]


_passes.LIBRARY.define(
    "rnn(Tensor input, Tensor? h_0, Tensor? c_0, Tensor? lengths, Tensor? resets, Tensor[] weights, str cell, "
    "int input_size, int hidden_size, int proj_size, int num_layers, str direction, bool bias, float dropout, "
    "float? cell_clip, bool batch_first, bool cell_states, str? switches=None) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.nondeterministic_seeded),
)
_passes.LIBRARY.impl("rnn", _rnn, "CompositeImplicitAutograd")
_passes.LIBRARY.impl("rnn", _rnn, TRANSFORMS_KEY)
