"""The doors of PyTorch's operators for LSTM, GRU and RNN."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import has_torch_function_unary

from recurra._cells import GATES
from recurra._report import listening
from recurra.nn import _events, _route
from recurra.nn._call import Stack
from recurra.nn._obstacles import input_obstacle, memory_obstacle
from recurra.nn._tracers import is_exporting, is_recorded, is_transformed, outside_dynamo

CELLS = {"lstm": "lstm", "gru": "gru", "rnn_tanh": "tanh", "rnn_relu": "relu"}

_PLAIN = (Tensor, torch.nn.Parameter)
_ARITY = 9  # of both overloads


def _is_packed(arguments: tuple[Any, ...]) -> bool:
    return isinstance(arguments[3], (list, tuple))


def _tensors_of(arguments: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """The input, the states and the weights."""
    hx, weights = arguments[2:4] if _is_packed(arguments) else arguments[1:3]
    return arguments[0], *(hx if isinstance(hx, (list, tuple)) else (hx,)), *weights


def _stack_of(cell: str, arguments: tuple[Any, ...]) -> Stack:
    weights, bias, layers, dropout, training, bidirectional = arguments[3:] if _is_packed(arguments) else arguments[2:8]
    if len(weights) < 2 or weights[0].dim() != 2 or weights[1].dim() != 2:
        raise RuntimeError("a recurrent layer's weights start with two matrices, weight_ih_l0 and weight_hh_l0")
    layers, inputs, rows, width = int(layers), int(weights[0].shape[1]), *map(int, weights[1].shape)
    projects = cell == "lstm" and len(weights) == layers * (2 if bidirectional else 1) * (5 if bias else 3)
    return (
        cell,
        inputs,
        rows // GATES[cell],
        width if projects else 0,
        layers,
        "both" if bidirectional else "forward",
        bool(bias),
        float(dropout) if training and layers > 1 else 0.0,
        None,
    )


def _run(cell: str, arguments: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """Take the arguments of either overload, and give its results."""
    source: Any
    if _is_packed(arguments):
        x, batch_sizes, hx, weights = arguments[:4]
        source, batch_first = PackedSequence(x, batch_sizes), False
    else:
        (source, hx, weights), batch_first = arguments[:3], bool(arguments[8])
    y, hn, cn, _ = _route.run(_stack_of(cell, arguments), batch_first, source, hx, None, None, weights, False)
    if isinstance(y, PackedSequence):
        y = y.data
    return (y, hn) if cn is None else (y, hn, cn)


def python_door(name: str) -> Callable[..., Any]:
    """Whatever is out of the ordinary goes on to the dispatcher, and comes back through the other door."""
    stock, cell = getattr(torch._C._VariableFunctions, name), CELLS[name]

    @outside_dynamo
    def uncompiled(*arguments: Any) -> Any:
        return stock(*arguments)

    def door(*arguments: Any, **keywords: Any) -> Any:
        # An export or a trace keeps PyTorch's operator, so that what is saved runs anywhere.
        if len(arguments) != _ARITY or keywords or not isinstance(arguments[0], Tensor) or is_exporting():
            return stock(*arguments, **keywords)
        ordinary = input_obstacle(arguments[0]) is None and all(type(t) in _PLAIN for t in _tensors_of(arguments))
        if is_dynamo_compiling():
            # What is not ours breaks the graph, as it does without `install`.
            return _run(cell, arguments) if ordinary else uncompiled(*arguments)
        if torch._C._is_tracing():
            return _trace(stock, cell, arguments)
        if ordinary and not (is_recorded() or has_torch_function_unary(arguments[0]) or is_transformed()):
            return _run(cell, arguments)
        return stock(*arguments)

    return door


def _trace(stock: Callable[..., Any], cell: str, arguments: tuple[Any, ...]) -> Any:
    """The older ONNX exporter refuses PyTorch's operator if it has a projection."""
    if not torch.onnx.is_in_onnx_export() or _is_packed(arguments):
        return stock(*arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit._trace.TracerWarning)  # of the weights' sizes
        stack = _, _, _, projection, *_ = _stack_of(cell, arguments)
    x, hx, weights = arguments[:3]
    return _route.run_traced_projection(stack, arguments[8], x, hx, weights)[:3] if projection else stock(*arguments)


def lowering_door(operator: Any, key: torch._C.DispatchKey) -> Callable[..., Any]:
    """For the Python dispatcher, through which an exported program is traced again when it is lowered.

    Lowering puts a kernel of its own at each autograd key that has none here, and so shuts the dispatcher's door.
    PyTorch then unrolls the loop, which fixes in silence a number of steps that was exported as dynamic. Its
    translation to ONNX misses a projection too.
    """

    def door(*arguments: Any) -> Any:
        is_lowered = torch._C.DispatchKey.AutogradMeta in operator.py_kernels
        steps = arguments[0].shape[1 if arguments[8] else 0]
        if is_lowered and isinstance(steps, int) and not torch.onnx.is_in_onnx_export():
            from torch._higher_order_ops.utils import autograd_not_implemented

            return autograd_not_implemented(operator, deferred_error=True)(*arguments)  # as without `install`
        return operator._op_dk(key, *arguments)

    return door


@outside_dynamo
def pad_packed_sequence(*arguments: Any) -> Any:
    """Dynamo reaches this once it is let past a layer, and in PyTorch 2.10 and 2.11 it fails there."""
    return torch._pad_packed_sequence(*arguments)


def dispatcher_door(operator: Any, cell: str, key: str) -> Callable[..., Any]:
    stock = torch.library.get_kernel(operator, key)

    def door(keyset: torch._C.DispatchKeySet, *arguments: Any) -> Any:
        if is_recorded():
            why = "a graph cannot record a PackedSequence for Recurra" if _is_packed(arguments) else None
        else:
            why = memory_obstacle(_tensors_of(arguments))
        why = input_obstacle(arguments[0]) or why
        if why is None:
            return _run(cell, arguments)
        results = stock.call_boxed(keyset, *arguments)
        if listening and not is_exporting():
            _events.left(_events.title_of(_stack_of(cell, arguments), False), why)
        return results

    return door
