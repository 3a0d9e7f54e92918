"""A layer's `inner_loop` as one call of the engine, in Keras's own operations."""

from collections.abc import Sequence
from typing import Any

from keras import activations, layers, ops, tree

from recurra._keras._backend import Backend, Tensor, Weights
from recurra._short_calls import length_obstacle

_GATED = {layers.LSTMCell: "lstm", layers.GRUCell: "gru"}
_SIMPLE = {activations.tanh: "tanh", activations.relu: "relu"}


def _cell_obstacle(cell: Any, training: Any) -> str | None:
    if type(cell) in _GATED:
        if cell.activation is not activations.tanh or cell.recurrent_activation is not activations.sigmoid:
            return "its activation is not tanh, or its recurrent_activation is not sigmoid"
        if type(cell) is layers.GRUCell and not cell.reset_after:
            return "it has reset_after=False"
    elif type(cell) is not layers.SimpleRNNCell:
        return f"Recurra has no {type(cell).__name__}"
    elif not any(cell.activation is known for known in _SIMPLE):
        return "its activation is neither tanh nor relu"
    if training and cell.recurrent_dropout:
        return "it trains with recurrent_dropout"
    if training and cell.dropout and (cell.dropout == 1 or getattr(cell, "implementation", 2) == 1):
        return "it trains with dropout=1, or with a dropout mask for each gate"
    return None


def obstacle(backend: Backend, layer: Any, sequences: Tensor, states: Any, mask: Any, training: Any) -> str | None:
    """Why the call stays with Keras, as a report prints it. A mistake does too, so that the error is Keras's own."""
    cell = layer.cell
    if why := _cell_obstacle(cell, training):
        return why
    if cell.activity_regularizer is not None or "call" in vars(cell) or backend.has_hooks(cell):
        return "its cell has an activity_regularizer, a hook or a replaced call"
    if cell.compute_dtype != layer.compute_dtype:
        return f"it computes in {layer.compute_dtype} and its cell in {cell.compute_dtype}"
    if getattr(layer, "use_cudnn", None) is True:
        return "it has use_cudnn=True"
    shape = tuple(sequences.shape)
    needed = [(shape[0], cell.units)] * (2 if type(cell) is layers.LSTMCell else 1)
    if shape[2:] != (cell.kernel.shape[0],) or [tuple(each.shape) for each in tree.flatten(states)] != needed:
        return "its input or its state does not have the shape that its weights need"
    if mask is not None and tuple(mask.shape) not in (shape[:2], (*shape[:2], 1)):
        return "its mask does not have one value for each step of each sequence"
    if mask is not None and layer.unroll:
        return "with unroll=True, Keras has other outputs at masked steps"
    return backend.obstacle(cell.compute_dtype) or length_obstacle((shape[1], shape[0], shape[2]), cell.units)


def _weights(cell: Any, kind: str) -> Weights:
    def arranged(variable: Any) -> Tensor:
        value = ops.cast(ops.convert_to_tensor(variable), cell.compute_dtype)
        if kind != "gru":
            return value
        update, reset, candidate = ops.split(value, 3, -1)
        return ops.concatenate([reset, update, candidate], -1)

    weights = {"weight_ih": arranged(cell.kernel).T, "weight_hh": arranged(cell.recurrent_kernel).T}
    if cell.use_bias:
        bias = arranged(cell.bias)
        weights["bias_ih"], weights["bias_hh"] = bias if kind == "gru" else (bias, ops.zeros_like(bias))
    return weights


def run(backend: Backend, layer: Any, sequences: Tensor, states: Any, mask: Any, training: Any) -> tuple[Any, ...]:
    """Return the last output, the outputs in the order of their computing, and the states."""
    cell, states = layer.cell, tree.flatten(states)
    kind = _GATED.get(type(cell)) or _SIMPLE[cell.activation]
    weights = _weights(cell, kind)
    x = ops.cast(ops.convert_to_tensor(sequences), cell.compute_dtype)
    if training and cell.dropout:
        x = x * ops.cast(cell.get_dropout_mask(x[:, 0]), cell.compute_dtype)[:, None]
    if layer.go_backwards:
        x = ops.flip(x, 1)
    if mask is not None:
        mask = ops.reshape(ops.cast(ops.convert_to_tensor(mask), "bool"), x.shape[:2])
        return _run_masked(backend, layer, kind, weights, x, states, ops.flip(mask, 1) if layer.go_backwards else mask)
    y, *last = backend.run(kind, weights, ops.swapaxes(x, 0, 1), states, None)
    output = ops.copy(last[0]) if layer.return_state else last[0]  # the caller may change either in place
    return output, ops.swapaxes(y, 0, 1) if layer.return_sequences else output[:, None], last


def _run_masked(
    backend: Backend, layer: Any, kind: str, weights: Weights, x: Tensor, states: Sequence[Tensor], mask: Tensor
) -> tuple[Any, ...]:
    """A masked step changes no state. So each sequence's real steps are moved to its front, and given a length."""
    batch, steps = mask.shape
    sequence, step = ops.arange(batch), ops.arange(steps)[None]
    order = ops.argsort(ops.where(mask, step, step + steps), 1)
    seen = ops.cumsum(ops.cast(mask, "int32"), 1, "int32")  # real steps so far
    y, *last = backend.run(kind, weights, x[sequence[None], order.T], states, seen[:, -1])

    if layer.return_sequences:
        latest = y[ops.maximum(seen - 1, 0), sequence[:, None]]
    else:
        latest, seen, mask = last[0][:, None], seen[:, -1:], mask[:, -1:]
    zero = ops.zeros((1, 1, 1), layer.cell.compute_dtype)
    if layer.zero_output_for_mask:
        outputs = ops.where(mask[..., None], latest, zero)
    else:
        outputs = ops.where(seen[..., None] > 0, latest, states[0][:, None] if backend.repeats_initial_state else zero)
    return outputs[:, -1], outputs, last
