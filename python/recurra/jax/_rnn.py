"""From the arguments of `rnn` to a checked call. The engine takes addresses, so every shape is checked here."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from recurra import _core
from recurra._backend import forced
from recurra._cells import GATES
from recurra._stock import Variant
from recurra.jax import _directions, _engine, _formulas, _primitive
from recurra.jax._call import WEIGHTS, Array, Arrays, Call
from recurra.jax._obstacles import default_platform, platform_obstacle

# The settings under which JAX's own float32 products on a GPU have TF32's precision, or less.
_ROUNDING = (None, "default", "high", "bfloat16", "tensorfloat32", "TF32_TF32_F32", "BF16_BF16_F32", "F16_F16_F32")


def rnn(
    kind: str,
    weights: Mapping[str, Array],
    x: Array,
    state: Any = None,
    *,
    lengths: Any = None,
    resets: Array | None = None,
    reverse: bool = False,
) -> tuple[Array, Any]:
    """Run one recurrent layer in one direction, and return its outputs and its final state.

    `kind` is "lstm", "gru", "tanh" or "relu". `weights` has `weight_ih`, `weight_hh`, and optionally `bias_ih` and
    `bias_hh`, in PyTorch's layout and gate order. `x` is [T, B, I] or [T, I]. `state` is `h`, or `(h, c)` for an LSTM,
    each [B, H] or [H]; None is zeros. `lengths` [B], `resets` [T, B] and `reverse` are as for `recurra.nn`'s layers.

    Recurra computes it on a CPU or a GPU, at JAX's default matmul precision. On any other device it
    is a `lax.scan`, with a warning.
    """
    if not isinstance(kind, str) or kind not in GATES:
        raise ValueError(f"kind is {kind!r}; it must be one of {', '.join(map(repr, GATES))}")
    x = _as_array("x", x)
    if x.ndim not in (2, 3):
        raise ValueError(f"x has shape {x.shape}; it must be (steps, batch, features) or (steps, features)")
    if isinstance(x.shape[0], int):  # and not a symbol, as under jax.export
        _core.Batch.dense(x.shape[0], 1)
    operands = {"x": x, **_checked_weights(kind, weights, x)}
    operands |= _checked_state(kind, state, (*x.shape[1:-1], operands["weight_hh"].shape[1]))
    dtype = jnp.result_type(*operands.values())
    if dtype not in _engine.DATA_TYPES:
        raise TypeError(f"x and the weights have dtype {dtype}; it must be float32, float16, bfloat16 or float64")
    operands = {name: value.astype(dtype) for name, value in operands.items()}
    if lengths is not None:
        operands["lengths"] = _checked_lengths(lengths, x)
    if resets is not None:
        operands["resets"] = _checked_resets(resets, x)

    results = run(kind, operands, reverse=bool(reverse))
    return results["y"], (results["hn"], results["cn"]) if kind == "lstm" else results["hn"]


def joins_directions() -> bool:
    """Whether one call for both is sooner than one for each. A GPU then runs them side by side."""
    return default_platform() == "gpu"


def run_both(kind: str, forward: Arrays, reverse: Arrays) -> Sequence[Arrays]:
    """Their arrays have the same names and shapes, and the same x."""
    return _directions.halves(run(kind, _directions.joined(forward, reverse), both=True))


def run(
    kind: str,
    operands: Arrays,
    *,
    reverse: bool = False,
    cells: bool = False,
    variant: Variant | None = None,
    both: bool = False,
) -> Arrays:
    """For operands that are known to be good. There may be any number of batch axes, and either bias alone."""
    for name, other in (("bias_ih", "bias_hh"), ("bias_hh", "bias_ih")):
        if name in operands and other not in operands and variant is None:
            operands = operands | {other: jnp.zeros_like(operands[name])}
    results = ("y", "hn", *["cn"] * (kind == "lstm"), *["cells"] * cells)
    platform = default_platform()
    tf32 = operands["x"].dtype == jnp.float32 and jax.config.jax_default_matmul_precision in _ROUNDING
    call = Call(kind, reverse, forced.get(), "forward", (), results, platform, tf32, variant, both)
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.manual_axes:
        operands = _varying_alike(operands)
    if why := platform_obstacle(platform):
        warnings.warn(f"recurra.jax.rnn is a plain lax.scan here: {why}", RuntimeWarning, stacklevel=3)
    elif 0 < len(mesh.manual_axes) < len(mesh.axis_names):  # custom_partitioning fails there
        why = "it is within a shard_map over only some of the mesh's axes"
    if why:
        _engine.report_left(call, operands, why)
        return _formulas.forward(call, operands)
    return _primitive.bind(call, operands)


def _varying_alike(operands: Arrays) -> Arrays:
    """Within shard_map, weights must be marked as varying with the batch, or their gradients would not be summed.

    JAX's functions for that differ between versions, and adding a varying zero does it in all.
    """
    dtype = operands["x"].dtype
    zero = sum(jax.lax.stop_gradient(each)[None][:0].sum(dtype=dtype) for each in operands.values())
    return {name: each + zero if each.dtype == dtype else each for name, each in operands.items()}


def _as_array(name: str, value: Any) -> Array:
    if not isinstance(value, (jax.Array, np.ndarray, np.generic)) and not hasattr(value, "__jax_array__"):
        raise TypeError(f"{name} must be an array, not {type(value).__name__}")
    return jnp.asarray(value)


def _shaped(name: str, value: Any, shape: tuple[int, ...], needer: str) -> Array:
    array = _as_array(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}; {needer} needs {shape}")
    return array


def _checked_weights(kind: str, weights: Mapping[str, Array], x: Array) -> Arrays:
    expected = "weight_ih, weight_hh, and optionally bias_ih and bias_hh"
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must be a dict of {expected}, not {type(weights).__name__}")
    given = {name: value for name, value in weights.items() if value is not None}
    if not set(WEIGHTS[:2]) <= given.keys() <= set(WEIGHTS):
        raise ValueError(f"weights has {', '.join(map(str, given)) or 'nothing'}; it needs {expected}")
    gates, recurrent = GATES[kind], _as_array("weight_hh", given["weight_hh"]).shape
    if len(recurrent) != 2 or recurrent[0] != gates * recurrent[1]:
        raise ValueError(f"weight_hh has shape {recurrent}; {kind!r} needs ({gates} * H, H), as in PyTorch")
    rows, hidden = recurrent
    shapes = dict(zip(WEIGHTS, [(rows, x.shape[-1]), recurrent, (rows,), (rows,)], strict=True))
    layer = f"{kind!r} with {hidden} units and {x.shape[-1]} features in x"
    return {name: _shaped(name, given[name], shape, layer) for name, shape in shapes.items() if name in given}


def _checked_state(kind: str, state: Any, shape: tuple[int, ...]) -> Arrays:
    if state is None:
        return {}
    if kind != "lstm":
        return {"h": _shaped("state", state, shape, "this call")}
    if not isinstance(state, (tuple, list)) or len(state) != 2:
        found = f"{len(state)} items" if isinstance(state, (tuple, list)) else type(state).__name__
        raise TypeError(f"an LSTM's state must be a pair of arrays (h, c), not {found}")
    return {
        name: _shaped(f"the state {name}", part, shape, "this call") for name, part in zip("hc", state, strict=True)
    }


def _checked_lengths(lengths: Any, x: Array) -> Array:
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(lengths))
    known = not traced and getattr(lengths, "is_fully_addressable", True)
    array = np.asarray(lengths) if known else jnp.asarray(lengths)
    if array.dtype.kind not in "iu" and array.size > 0:
        raise TypeError(f"lengths has dtype {array.dtype}; it must hold integers")
    _shaped("lengths", array, x.shape[1:-1], f"an x of shape {x.shape}")
    if known and isinstance(x.shape[0], int):
        _core.Batch.padded(x.shape[0], array.ravel().tolist())
    return jnp.asarray(lengths).astype(jnp.int32)


def _checked_resets(resets: Array, x: Array) -> Array:
    array = _shaped("resets", resets, x.shape[:-1], f"an x of shape {x.shape}")
    if array.dtype != jnp.bool:
        raise TypeError(f"resets has dtype {array.dtype}; it must be bool, as from resets.astype(bool)")
    return array
