"""A call as ONNX's own LSTM, GRU and RNN nodes, one a layer, for `torch.onnx.export`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from recurra._cells import ONNX_GATE_ORDERS, ONNX_NODES, onnx_attributes
from recurra.nn._call import FIRST_WEIGHT, Call, Operands, Settings, Tensors

_Node = Callable[..., list[Any]]


def _refuse_what_onnx_lacks(call: Call) -> None:
    settings = call.settings
    options = {
        "cell_clip": settings.cell_clip is not None,  # ONNX's `clip` bounds the gates' inputs instead
        "resets": settings.resets,
        "cell_states": call.cell_states,
    }
    for option, used in options.items():
        if used:
            raise NotImplementedError(f"ONNX's {ONNX_NODES[settings.cell]} node has nothing like {option}")


def _gathered(settings: Settings, directions: Sequence[Tensor]) -> Tensor:
    size, order = settings.hidden, ONNX_GATE_ORDERS[ONNX_NODES[settings.cell]]
    return torch.stack([torch.cat([each[gate * size : (gate + 1) * size] for gate in order]) for each in directions])


def _node(settings: Settings, x: Tensor, initial: Operands, lengths: Tensor | None, weights: Operands) -> list[Any]:
    """Return y, and the final states."""
    steps, batch, _ = x.shape
    each, state_shape = settings.weights_each, (settings.directions, batch, settings.hidden)
    w, r, *biases = (_gathered(settings, weights[kind::each]) for kind in range(each))
    y, *final = torch.onnx.ops.symbolic_multi_out(
        ONNX_NODES[settings.cell],
        [x, w, r, torch.cat(biases, 1) if biases else None, None if lengths is None else lengths.int(), *initial],
        onnx_attributes(settings.cell, settings.hidden, settings.direction),
        dtypes=[x.dtype] * (1 + len(initial)),
        shapes=[(steps, *state_shape)] + [state_shape] * len(initial),
    )
    return [torch.cat([y[:, direction] for direction in range(settings.directions)], 2), *final]


def _traced_lstm(settings: Settings, x: Tensor, initial: Operands, _lengths: None, weights: Operands) -> list[Any]:
    """As `_node`, for the older exporter, which translates only PyTorch's own operator."""
    zeros = x.new_zeros(settings.directions, x.shape[1], settings.hidden)
    states = [zeros if state is None else state for state in initial]
    return list(torch.lstm(x, states, list(weights), settings.bias, 1, 0.0, False, settings.directions == 2, False))


def _projected(
    node: _Node, settings: Settings, x: Tensor, initial: Operands, lengths: Tensor | None, weights: Operands
) -> list[Any]:
    """ONNX's LSTM has no projection. It is run on the h before that, with W_hh · W_hr as its recurrent weights.

    No such h need give h_0, so h_0 joins the input of the first step, and W_hh the input's weights.
    """
    (h0, c0), each, directions = initial, settings.weights_each, range(settings.directions)
    inputs, plain_weights = [x], []
    for direction in directions:
        w_ih, w_hh, *biases, w_hr = weights[direction * each : (direction + 1) * each]
        if h0 is not None:
            last = x.shape[0] - 1 if lengths is None else lengths.to(x.device)[:, None] - 1
            first = last if direction == 1 or settings.direction == "reverse" else 0
            is_first = torch.arange(x.shape[0], device=x.device)[:, None, None] == first
            inputs.append(torch.where(is_first, h0[direction], 0))
            entering = [w_hh if other == direction else torch.zeros_like(w_hh) for other in directions]
            w_ih = torch.cat([w_ih, *entering], 1)
        plain_weights += [w_ih, w_hh @ w_hr, *biases]
    y, hn, cn = node(settings._replace(projection=0), torch.cat(inputs, 2), (None, c0), lengths, plain_weights)
    projections = [w_hr.t() for w_hr in weights[each - 1 :: each]]
    ys = [y.narrow(2, d * settings.hidden, settings.hidden) @ projections[d] for d in directions]
    return [torch.cat(ys, 2), hn @ torch.stack(projections), cn]


def run(call: Call, operands: Operands) -> Tensors:
    _refuse_what_onnx_lacks(call)
    settings = call.settings
    (x, h0, c0, lengths), weights = operands[:4], operands[FIRST_WEIGHT:]
    directions, each = settings.directions, settings.weights_each
    node: _Node = _traced_lstm if torch._C._is_tracing() else _node
    if settings.projection:
        node = functools.partial(_projected, node)
    finals = []
    for layer in range(settings.layers):
        own = slice(layer * directions, (layer + 1) * directions)
        initial = [None if state is None else state[own] for state in (h0, c0)[: 2 if settings.cell == "lstm" else 1]]
        if layer > 0 and settings.dropout:
            x = torch.dropout(x, settings.dropout, True)
        x, *final = node(settings, x, initial, lengths, weights[own.start * each : own.stop * each])
        if lengths is not None:
            # ONNX leaves open what an empty sequence ends in.
            empty = (lengths.to(x.device) == 0)[:, None]
            final = [torch.where(empty, 0 if s is None else s, f) for s, f in zip(initial, final, strict=True)]
        finals.append(final)
    return (x, *(torch.cat(states) for states in zip(*finals, strict=True)), None, None)[:4]
