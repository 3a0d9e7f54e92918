"""`flax.linen.RNN`: where its cells keep their parameters."""

from collections.abc import Callable
from typing import Any

from flax.linen import meta, module, recurrent

from recurra._flax._hook import Hook
from recurra._flax._scan import Dense, Obstacle, Sides, replacement

_LSTM = ("ii", "if", "ig", "io"), ("hi", "hf", "hg", "ho"), {"hi", "hf", "hg", "ho"}
# The names of the input's products, of the state's, and of those with a bias.
_NAMES = {
    recurrent.LSTMCell: _LSTM,
    recurrent.OptimizedLSTMCell: _LSTM,
    recurrent.GRUCell: (("ir", "iz", "in"), ("hr", "hz", "hn"), {"ir", "iz", "in", "hn"}),
    recurrent.SimpleCell: (("i",), ("h",), {"i"}),
}


def _read(cell: Any) -> Sides:
    if type(cell) not in _NAMES:
        raise Obstacle("Recurra has no such cell")
    if module._global_interceptor_stack:
        raise Obstacle("intercept_methods may change what the cell computes")
    inputs, states, biased = _NAMES[type(cell)]
    parameters = meta.unbox(cell.variables.get("params", {}))

    def dense(name: str) -> Dense:
        try:
            return Dense(parameters[name]["kernel"], parameters[name]["bias"] if name in biased else None, cell.dtype)
        except KeyError:
            raise Obstacle("it has no parameters yet, as in init") from None

    return [*map(dense, inputs)], [*map(dense, states)]


def _wrap(stock_scan: Callable[..., Any]) -> Callable[..., Any]:
    def scan(step: Any, **options: Any) -> Any:
        def read(cell: Any) -> Sides:
            if options["variable_axes"] or options["variable_carry"] or options["variable_broadcast"] != "params":
                raise Obstacle("variable_axes, variable_carry or variable_broadcast is not the default")
            return _read(cell)

        carries = isinstance(options["out_axes"], tuple)
        return replacement(stock_scan(step, **options), read, options["in_axes"], carries)

    return scan


_HOOK = Hook(recurrent, "transforms", _wrap)
install, uninstall = _HOOK.install, _HOOK.uninstall
