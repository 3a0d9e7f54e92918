"""A layer's `inner_loop` as one call of the engine, in Keras's own operations."""

from collections.abc import Callable, Sequence
from typing import Any

from keras import activations, layers, ops, tree

from recurra._keras._backend import Backend, Tensor, Weights
from recurra._pairs import Pair
from recurra._short_calls import length_obstacle
from recurra._stock import Variant

Launch = Callable[[Tensor, Tensor], list[Tensor]]  # from x, with time first, and the lengths, to y and the states

_KINDS = {layers.LSTMCell: "lstm", layers.GRUCell: "gru", layers.SimpleRNNCell: "tanh"}
_PLAIN = (
    "sigmoid",
    "tanh",
    "relu",
    "relu6",
    "softsign",
    "softplus",
    "silu",
    "hard_silu",
    "gelu",
    "mish",
    "exponential",
)
_ACTIVATIONS = {
    **{getattr(activations, name): (name, 0.0, 0.0) for name in _PLAIN},
    activations.linear: ("affine", 1.0, 0.0),
    activations.hard_sigmoid: ("hard_sigmoid", 1 / 6, 0.5),
    activations.leaky_relu: ("leaky_relu", 0.2, 0.0),
    activations.elu: ("elu", 1.0, 0.0),
    activations.selu: ("selu", 1.6732632423543772, 1.0507009873554805),
}


def _activations(cell: Any) -> list[Any]:
    """Of the gates, the candidate and an LSTM's output."""
    if type(cell) is layers.SimpleRNNCell:
        return [cell.activation]
    return [cell.recurrent_activation, *[cell.activation] * (2 if type(cell) is layers.LSTMCell else 1)]


def _cell_obstacle(cell: Any, training: Any) -> str | None:
    if type(cell) not in _KINDS:
        return f"Recurra has no {type(cell).__name__}"
    if not all(any(each is known for known in _ACTIVATIONS) for each in _activations(cell)):
        return "Recurra does not have its activation"
    if training and 1 in (cell.dropout, cell.recurrent_dropout):
        return "it trains with a dropout of 1"
    if training and cell.recurrent_dropout and getattr(cell, "implementation", 1) != 1:
        return "it was given its recurrent_dropout after it was made"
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
    sizes = shape[1], shape[0], shape[2]
    return backend.obstacle(cell.compute_dtype) or length_obstacle(sizes, cell.units, backend.is_on_gpu())


def _in_order(cell: Any, gates: Sequence[Tensor]) -> list[Tensor]:
    """From Keras's order of the gates to PyTorch's."""
    return [gates[index] for index in (1, 0, 2)] if type(cell) is layers.GRUCell else list(gates)


def _typed(cell: Any, value: Any) -> Tensor:
    return ops.cast(ops.convert_to_tensor(value), cell.compute_dtype)


def _weights(cell: Any) -> Weights:
    def arranged(variable: Any) -> Tensor:
        value = _typed(cell, variable)
        return ops.concatenate(_in_order(cell, ops.split(value, 3, -1)), -1) if type(cell) is layers.GRUCell else value

    weights = {"weight_ih": arranged(cell.kernel).T, "weight_hh": arranged(cell.recurrent_kernel).T}
    if cell.use_bias:
        bias = arranged(cell.bias)
        weights |= dict(zip(("bias_ih", "bias_hh"), bias if len(bias.shape) == 2 else [bias], strict=False))
    return weights


def _masks(cell: Any, drawn: Any) -> list[Tensor]:
    """There is one for all gates, or one for each."""
    return [_typed(cell, each) for each in (_in_order(cell, drawn) if isinstance(drawn, list) else [drawn])]


def _kind(cell: Any) -> str:
    return "relu" if _activations(cell) == [activations.relu] else _KINDS[type(cell)]


def _stock_kind(cell: Any, training: Any) -> str | None:
    """PyTorch's cell, if it computes as one does."""
    kind, chosen = _kind(cell), _activations(cell)
    usual = [activations.get(kind)] if len(chosen) == 1 else [activations.sigmoid, activations.tanh]
    is_stock = chosen[:2] == usual and getattr(cell, "reset_after", True) and not (training and cell.recurrent_dropout)
    return kind if is_stock else None


def _stock_weights(cell: Any) -> Weights:
    weights = _weights(cell)
    return weights | {"bias_hh": ops.zeros_like(weights["bias_ih"])} if len(weights) == 3 else weights


def _is_fused(layer: Any) -> bool:
    """Whether Keras would call cuDNN, on a GPU and with no mask."""
    cell = layer.cell
    return bool(getattr(layer, "use_cudnn", False) and cell.use_bias and not (layer.unroll or cell.recurrent_dropout))


def _prepared(
    backend: Backend, layer: Any, x: Tensor, states: Sequence[Tensor], training: Any
) -> tuple[Tensor, Launch]:
    """A cell that is not PyTorch's runs as a cell program, and its x is then the input terms."""
    cell = layer.cell
    masks = _masks(cell, cell.get_dropout_mask(x[:, 0])) if training and cell.dropout else []
    inputs = [x * mask[:, None] for mask in masks] or [x]
    if (stock := _stock_kind(cell, training)) and len(inputs) == 1:
        own, fused = [(_stock_weights(cell), states)], _is_fused(layer)
        return inputs[0], lambda x, lengths: backend.run(stock, own, x, lengths, fused and lengths is None)[0]

    kind, weights, chosen = _kind(cell), _weights(cell), _activations(cell)
    reset_before, masked = not getattr(cell, "reset_after", True), bool(training and cell.recurrent_dropout)
    kernels = ops.split(weights.pop("weight_ih").T, len(inputs), -1)
    terms = ops.concatenate([ops.matmul(*pair) for pair in zip(inputs, kernels, strict=True)], -1)
    if "bias_ih" in weights:
        terms = terms + ops.reshape(weights.pop("bias_ih"), (1, 1, -1))
    if masked:
        weights["masks"] = ops.concatenate(_masks(cell, cell.get_recurrent_dropout_mask(states[0])), -1)
    named = tuple(_ACTIVATIONS[each] for each in chosen)
    variant = Variant(kind, named, reset_before, cell.units, "bias_hh" in weights, masked)
    return _typed(cell, terms), lambda x, lengths: backend.run_variant(variant, weights, x, states, lengths)


def _paired(
    backend: Backend, pair: Pair, layer: Any, sequences: Tensor, states: Sequence[Tensor], mask: Any, training: Any
) -> Launch | None:
    """For a direction of a Bidirectional, if the two go together. The second's x and y run backwards in time."""

    def recall(x: Tensor, lengths: Tensor) -> list[Tensor]:
        y, *last = pair.results
        if lengths is None:
            return [ops.flip(y, 0), *last]
        steps = ops.maximum(lengths[None] - 1 - ops.arange(y.shape[0])[:, None], 0)
        return [y[steps, ops.arange(y.shape[1])[None]], *last]

    def outline(layer: Any) -> Any:
        cell = layer.cell
        is_alone = training and cell.dropout  # it has an x of its own
        return None if is_alone else _stock_kind(cell, training), cell.use_bias, cell.compute_dtype, _is_fused(layer)

    if pair.turns == 2:
        return recall if pair.given is sequences else None
    others = [ops.zeros_like(each) for each in states] if pair.state is None else pair.state
    if obstacle(backend, pair.second, sequences, others, mask, training) or pair.second.cell.units != layer.cell.units:
        return None
    kind, *_, fused = outline(layer)
    if kind is None or outline(layer) != outline(pair.second):
        return None
    both = [
        (_stock_weights(layer.cell), states),
        (_stock_weights(pair.second.cell), [_typed(layer.cell, each) for each in others]),
    ]

    def launch(x: Tensor, lengths: Tensor) -> list[Tensor]:
        results, pair.results = backend.run(kind, both, x, lengths, fused and lengths is None)
        pair.given = sequences
        return results

    return launch


def run(
    backend: Backend, layer: Any, sequences: Tensor, states: Any, mask: Any, training: Any, pair: Pair | None
) -> tuple[Any, ...]:
    """Return the last output, the outputs in the order of their computing, and the states."""
    states, x = tree.flatten(states), _typed(layer.cell, sequences)
    launch = _paired(backend, pair, layer, sequences, states, mask, training) if pair else None
    if launch is None:
        x, launch = _prepared(backend, layer, x, states, training)
    if layer.go_backwards:
        x = ops.flip(x, 1)
    if mask is not None:
        mask = ops.reshape(ops.cast(ops.convert_to_tensor(mask), "bool"), x.shape[:2])
        return _run_masked(backend, layer, launch, x, states, ops.flip(mask, 1) if layer.go_backwards else mask)
    y, *last = launch(ops.swapaxes(x, 0, 1), None)
    output = ops.copy(last[0]) if layer.return_state else last[0]  # the caller may change either in place
    return output, ops.swapaxes(y, 0, 1) if layer.return_sequences else output[:, None], last


def _run_masked(
    backend: Backend, layer: Any, launch: Launch, x: Tensor, states: Sequence[Tensor], mask: Tensor
) -> tuple[Any, ...]:
    """A masked step changes no state. So each sequence's real steps are moved to its front, and given a length."""
    batch, steps = mask.shape
    sequence, step = ops.arange(batch), ops.arange(steps)[None]
    order = ops.argsort(ops.where(mask, step, step + steps), 1)
    seen = ops.cumsum(ops.cast(mask, "int32"), 1, "int32")  # real steps so far
    y, *last = launch(x[sequence[None], order.T], seen[:, -1])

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
