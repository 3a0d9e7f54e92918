"""A call as ONNX's own LSTM, GRU and RNN nodes, one a layer, for `torch.onnx.export`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recurra._cells import ONNX_GATE_ORDERS, ONNX_NODES, onnx_attributes
from recurra.nn._call import FIRST_WEIGHT, Call, Operands, Settings, Tensors


def _refuse_what_onnx_lacks(call: Call) -> None:
    settings = call.settings
    options = {
        "proj_size": settings.projection > 0,
        "cell_clip": settings.cell_clip is not None,  # ONNX's `clip` bounds the gates' inputs instead
        "resets": settings.resets,
        "cell_states": call.cell_states,
        "dropout; call model.eval() first": settings.dropout > 0,
    }
    for option, used in options.items():
        if used:
            raise NotImplementedError(f"ONNX's {ONNX_NODES[settings.cell]} node has nothing like {option}")


def _gathered(settings: Settings, directions: Sequence[Tensor]) -> Tensor:
    size, order = settings.hidden, ONNX_GATE_ORDERS[ONNX_NODES[settings.cell]]
    return torch.stack([torch.cat([each[gate * size : (gate + 1) * size] for gate in order]) for each in directions])


def run(call: Call, operands: Operands) -> Tensors:
    _refuse_what_onnx_lacks(call)
    settings, is_lstm = call.settings, call.settings.cell == "lstm"
    (x, h0, c0, lengths), weights = operands[:4], operands[FIRST_WEIGHT:]
    steps, batch, _ = x.shape
    directions, each = settings.directions, settings.weights_each
    state_shape = (directions, batch, settings.hidden)
    finals = []
    for layer in range(settings.layers):
        own = slice(layer * directions, (layer + 1) * directions)
        group = weights[own.start * each : own.stop * each]
        w, r, *biases = (_gathered(settings, group[kind::each]) for kind in range(each))
        initial = [None if state is None else state[own] for state in (h0, c0)[: 1 + is_lstm]]
        y, *final = torch.onnx.ops.symbolic_multi_out(
            ONNX_NODES[settings.cell],
            [x, w, r, torch.cat(biases, 1) if biases else None, None if lengths is None else lengths.int(), *initial],
            onnx_attributes(settings.cell, settings.hidden, settings.direction),
            dtypes=[x.dtype] * (1 + len(initial)),
            shapes=[(steps, *state_shape)] + [state_shape] * len(initial),
        )
        if lengths is not None:
            # ONNX leaves open what an empty sequence ends in.
            empty = (lengths.to(x.device) == 0)[:, None]
            final = [torch.where(empty, 0 if s is None else s, f) for s, f in zip(initial, final, strict=True)]
        x = torch.cat([y[:, direction] for direction in range(directions)], 2)
        finals.append(final)
    return (x, *(torch.cat(states) for states in zip(*finals, strict=True)), None, None)[:4]
