"""`flax.nnx.RNN`: where its cells keep their parameters."""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx
from flax.nnx.nn import dtypes, recurrent

from recurra._flax._hook import Hook
from recurra._flax._scan import Dense, Obstacle, Sides, replacement

_JOINED = ("dense_i",), ("dense_h",)
# The names of the input's products, and of the state's.
_NAMES = {
    recurrent.LSTMCell: (("ii", "if_", "ig", "io"), ("hi", "hf", "hg", "ho")),
    recurrent.OptimizedLSTMCell: _JOINED,
    recurrent.GRUCell: _JOINED,
    recurrent.SimpleCell: _JOINED,
}
# Of a Linear. Older versions lack the last.
_DEFAULTS = {"dot_general": jax.lax.dot_general, "promote_dtype": dtypes.promote_dtype, "preferred_element_type": None}


def _dense(linear: Any) -> Dense:
    if type(linear) is not nnx.Linear or any(vars(linear).get(key) is not each for key, each in _DEFAULTS.items()):
        raise Obstacle("one of its products is no plain nnx.Linear")
    return Dense(linear.kernel[...], linear.bias[...] if linear.use_bias else None, linear.dtype)


def _read(cell: Any) -> Sides:
    if type(cell) not in _NAMES:
        raise Obstacle("Recurra has no such cell")
    inputs, states = ([_dense(getattr(cell, name)) for name in names] for names in _NAMES[type(cell)])
    return inputs, states


def _wrap(stock_scan: Callable[..., Any]) -> Callable[..., Any]:
    def scan(**options: Any) -> Any:
        time_axis, carries = options["in_axes"][2], isinstance(options["out_axes"][1], tuple)
        return lambda step: replacement(stock_scan(**options)(step), _read, time_axis, carries)

    return scan


_HOOK = Hook(recurrent, "nnx", _wrap)
install, uninstall = _HOOK.install, _HOOK.uninstall
