"""What linen and nnx share: a stock cell's scan over time, as one call of the engine."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from recurra._cells import GATES
from recurra._pairs import Pair, offering, take_turn
from recurra._report import note_left
from recurra._short_calls import length_obstacle
from recurra.jax._call import Array, Arrays
from recurra.jax._obstacles import default_platform, layer_obstacle
from recurra.jax._rnn import joins_directions, run, run_both


class Obstacle(Exception):
    """Why the scan stays with Flax, as a report prints it."""


class Dense(NamedTuple):
    """One or more gates' product with the input, or with the state."""

    kernel: Array  # [inputs, outputs]
    bias: Array | None
    dtype: Any  # that it computes in; None to promote


Sides = tuple[Sequence[Dense], Sequence[Dense]]  # of the input, and of the state


def _kind_of(cell: Any) -> str:
    name = type(cell).__name__
    if name != "SimpleCell":
        if cell.gate_fn is not jax.nn.sigmoid or cell.activation_fn is not jnp.tanh:
            raise Obstacle("its gate_fn or activation_fn is not the default")
        return "gru" if name == "GRUCell" else "lstm"
    if cell.residual:
        raise Obstacle("it has residual=True")
    if cell.activation_fn not in (jnp.tanh, jax.nn.relu):
        raise Obstacle("its activation_fn is neither tanh nor relu")
    return "tanh" if cell.activation_fn is jnp.tanh else "relu"


def _check_arrays(values: Any) -> None:
    if not all(isinstance(each, (jax.Array, np.ndarray)) for each in values):
        raise Obstacle("its input, its carry or a parameter is no plain array")


def _explicit_spec(array: Array) -> list[Any]:
    """For each axis, the explicit axes of a mesh that it is sharded over."""
    return [*jax.typeof(array).sharding.spec, *[None] * array.ndim][: array.ndim]


def _weights(side: str, denses: Sequence[Dense], operand: Array, state: Array, gates: int) -> Arrays:
    """In PyTorch's layout, for `operand`. Flax's order of the gates is PyTorch's."""
    columns = gates * state.shape[-1] // len(denses)
    for kernel, bias, dtype in denses:
        parameters = [kernel] if bias is None else [kernel, bias]
        _check_arrays(parameters)
        if kernel.shape != (operand.shape[-1], columns) or (bias is not None and bias.shape != (columns,)):
            raise Obstacle("its parameters do not have the shapes that its input and its carry need")
        if any(any(_explicit_spec(each)) for each in parameters):
            raise Obstacle("its parameters are sharded over explicit axes")
        computed = jnp.result_type(operand, *parameters) if dtype is None else jnp.result_type(dtype)
        if computed != state.dtype:
            raise Obstacle(f"its products are {computed} and its carry is {state.dtype}")
    weights = {f"weight_{side}": jnp.concatenate([dense.kernel for dense in denses], 1).T}
    if any(dense.bias is not None for dense in denses):
        biases = [jnp.zeros(columns, state.dtype) if dense.bias is None else dense.bias for dense in denses]
        weights[f"bias_{side}"] = jnp.concatenate(biases)
    return weights


def _operands(cell: Any, sides: Sides, carry: Any, inputs: Array, time_axis: int) -> tuple[str, Arrays]:
    kind = _kind_of(cell)
    paired = kind == "lstm" and isinstance(carry, tuple) and len(carry) == 2
    states = {"c": carry[0], "h": carry[1]} if paired else {"h": carry}
    _check_arrays([inputs, *states.values()])
    x, states = jnp.moveaxis(inputs, time_axis, 0), jax.tree.map(jnp.asarray, states)
    h = states["h"]
    alike = all((each.shape, each.dtype) == (h.shape, h.dtype) for each in states.values())
    if not alike or paired != (kind == "lstm") or min(x.ndim - 1, h.ndim) < 1 or h.shape[:-1] != x.shape[1:-1]:
        raise Obstacle("its carry does not have one row of one type for each sequence")
    if h.shape[-1] == 0:
        raise Obstacle("its carry has no features")
    # Such sharding is part of a type, and the engine's results take theirs from x.
    if any(any(spec) and spec != [*_explicit_spec(x)[1:-1], None] for spec in map(_explicit_spec, states.values())):
        raise Obstacle("its carry is sharded over explicit axes, and not as its input's batch is")
    if why := layer_obstacle(h.dtype) or length_obstacle(x.shape, h.shape[-1], default_platform() == "gpu"):
        raise Obstacle(why)
    weights = _weights("ih", sides[0], x, h, GATES[kind]) | _weights("hh", sides[1], h, h, GATES[kind])
    return kind, {name: each.astype(h.dtype) for name, each in ({"x": x} | states | weights).items()}


def _run_paired(
    pair: Pair, kind: str, operands: Arrays, operands_of: Callable[[Any, Any], tuple[str, Arrays]]
) -> Arrays | None:
    """None if the two do not go together. Flax gives the second its input backwards."""

    def outline(kind: str, operands: Arrays) -> Any:
        return kind, {name: jax.typeof(each) for name, each in operands.items()}

    if pair.turns == 2:
        return pair.results | {"y": pair.results["y"][::-1]} if pair.given == outline(kind, operands) else None
    try:
        second = operands_of(pair.second.cell, pair.state)
    except Obstacle:
        return None
    if outline(*second) != outline(kind, operands):
        return None
    results, pair.results = run_both(kind, operands, second[1])
    pair.given = outline(*second)
    return results


def paired(stock: Callable[..., Any], rnn: Any) -> Callable[..., Any]:
    """A Bidirectional's `__call__`. With seq_lengths, its directions meet the padding in different orders."""

    @functools.wraps(stock)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        first, second, carries = self.forward_rnn, self.backward_rnn, keywords.get("initial_carry")
        pair = None
        if {type(first), type(second)} == {rnn} and keywords.get("seq_lengths") is None and joins_directions():
            if carries is not None and len(carries) == 2 and carries[1] is not None:
                pair = Pair(second, carries[1])
            elif getattr(second.cell, "carry_init", None) in (None, jax.nn.initializers.zeros):
                pair = Pair(second, None)
        with offering(pair):
            return stock(self, *arguments, **keywords)

    return call


def replacement(stock: Callable[..., Any], read: Callable[[Any], Sides], time_axis: int, carries: bool) -> Any:
    """A function like `stock`, which scans a cell. With `carries` it returns each step's carry beside its output."""

    def scan(cell: Any, carry: Any, inputs: Array) -> Any:
        pair = take_turn()
        try:
            kind, operands = _operands(cell, read(cell), carry, inputs, time_axis)
        except Obstacle as obstacle:
            note_left("Flax", f"RNN({type(cell).__name__})", str(obstacle))
        else:

            def operands_of(cell: Any, state: Any) -> tuple[str, Arrays]:
                state = jax.tree.map(jnp.zeros_like, carry) if state is None else state
                return _operands(cell, read(cell), state, inputs, time_axis)

            results = pair and _run_paired(pair, kind, operands, operands_of)
            results = results or run(kind, operands, cells=carries and kind == "lstm")
            y, outputs = results["y"], jnp.moveaxis(results["y"], 0, time_axis)
            last = (results["cn"], results["hn"]) if kind == "lstm" else results["hn"]
            if not carries:
                return last, outputs
            return last, ((results["cells"], y) if kind == "lstm" else y, outputs)
        return stock(cell, carry, inputs)

    return scan
