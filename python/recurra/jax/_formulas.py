"""Each pass as a `lax.scan`: for forward-mode and higher derivatives, for export, and for other devices."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from recurra import _stock
from recurra.jax import _directions
from recurra.jax._call import INPUTS, Array, Arrays, Call

_FUNCTIONS = _stock.functions_of(jnp, jax.nn.sigmoid, jax.lax.erf)


def forward(call: Call, operands: Arrays) -> Arrays:
    """Return y, hn, cn and cells."""
    if call.both:
        return _directions.in_turn(forward, call, {name: operands[name] for name in INPUTS if name in operands})
    dtype, lengths, resets = operands["x"].dtype, operands.get("lengths"), operands.get("resets")
    wide = jnp.float64 if dtype == jnp.float64 else jnp.float32
    real = {name: operands[name].astype(wide) for name in INPUTS if name in operands.keys() - {"lengths", "resets"}}
    x, hidden = real["x"], real["weight_hh"].shape[1]

    def linear(rows: Array, side: str) -> Array:
        product = rows @ real[f"weight_{side}"].T
        bias = real.get(f"bias_{side}")
        return product if bias is None else product + jax.lax.expand_dims(bias, range(rows.ndim - 1))

    def cell(given: Array, h: Array, c: Array) -> tuple[Array, Array]:
        if call.variant is None:
            return _stock.step(_FUNCTIONS, call.kind, given, linear(h, "hh"), h, c)
        states, bias = (h, c) if call.kind == "lstm" else (h,), real.get("bias_hh")
        bias = None if bias is None else jax.lax.expand_dims(bias, range(h.ndim - 1))
        leaves = call.variant.leaves(given, states, real["weight_hh"], bias, real.get("masks"))
        _, h, *others = _stock.formula_of(call.variant).evaluate(_FUNCTIONS, leaves)
        return h, others[0] if others else c

    live = None if lengths is None else jax.vmap(lambda step: step < lengths)(jnp.arange(x.shape[0]))[..., None]

    def where_live(live: Array | None, value: Array, otherwise: Array) -> Array:
        """By selection, since padding may hold NaN."""
        return value if live is None else jnp.where(live, value, otherwise)

    starts = None if resets is None else where_live(live, resets[..., None], False)
    if starts is not None and call.reverse:  # a segment is entered from its end
        starts = jnp.concatenate([starts[1:], jnp.zeros_like(starts[:1])])

    def step(state: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        given, live, start = row
        h, c = state if start is None else (jnp.where(start, 0, part) for part in state)
        next_h, next_c = cell(given, h, c)
        kept = where_live(live, next_h, h), where_live(live, next_c, c)
        return kept, (where_live(live, next_h, 0), where_live(live, next_c, 0))

    given = where_live(live, x, 0) if call.variant else linear(where_live(live, x, 0), "ih")
    zeros = jnp.zeros_like(given[0, ..., :hidden])  # sharded as the batch is
    state = zeros + real.get("h", 0), zeros + real.get("c", 0)
    (hn, cn), (y, cells) = jax.lax.scan(step, state, (given, live, starts), reverse=call.reverse)
    return {name: value.astype(dtype) for name, value in {"y": y, "hn": hn, "cn": cn, "cells": cells}.items()}


def derivatives(call: Call, *arrays: Array) -> list[Array]:
    """The results of a tangent pass or a backward one."""
    operands = call.named(arrays)
    given = [name[1:] for name in call.operands if name.startswith("d")]
    wanted = [name[1:] for name in call.results]
    seeds = [operands[f"d{name}"] for name in given]
    inputs, outputs = (given, wanted) if call.pass_ == "tangent" else (wanted, given)

    def restricted(*values: Array) -> list[Array]:
        results = forward(call, operands | dict(zip(inputs, values, strict=True)))
        return [results[name] for name in outputs]

    point = [operands[name] for name in inputs]
    if call.pass_ == "tangent":
        return list(jax.jvp(restricted, point, seeds)[1])
    pull_back: Callable[[list[Array]], list[Array]] = jax.vjp(restricted, *point)[1]
    return list(pull_back(seeds))
