"""Replacing the `inner_loop` of Keras's recurrent layers. States, dropout masks and merging remain Keras's own."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import layers, tree

from recurra._keras import _loop
from recurra._keras._backend import Backend
from recurra._pairs import Pair, offering, take_turn
from recurra._report import note_left


def _backend_in_use() -> Backend:
    """The other is not imported."""
    if keras.backend.backend() == "jax":
        from recurra._keras._jax import Jax

        return Jax()
    if keras.backend.backend() == "torch":
        from recurra._keras._torch import Torch

        return Torch()
    return Backend()


_BACKEND = _backend_in_use()


def _inner_loop(owner: type, stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def inner_loop(self: Any, sequences: Any, initial_state: Any, mask: Any, training: Any = False) -> Any:
        # An LSTM or a GRU that was left to Keras comes here again, as an RNN.
        if (owner is not layers.RNN or not isinstance(self, (layers.LSTM, layers.GRU))) and not _BACKEND.is_symbolic():
            step_mask = tree.flatten(mask)[0]  # any others are the states', and each may be None
            pair, why = take_turn(), _loop.obstacle(_BACKEND, self, sequences, initial_state, step_mask, training)
            if why is None:
                return _loop.run(_BACKEND, self, sequences, initial_state, step_mask, training, pair)
            note_left("Keras", f"{type(self).__name__} {self.name!r}", why)
        return stock(self, sequences, initial_state, mask, training)

    return inner_loop


def _can_fuse(stock: Callable[..., bool]) -> Callable[..., bool]:
    """A Bidirectional may hand both directions to cuDNN, past their inner loops."""

    @functools.wraps(stock)
    def can_fuse(self: Any, *arguments: Any, **keywords: Any) -> bool:
        why = _BACKEND.device_obstacle()
        if why is None or not stock(self, *arguments, **keywords):
            return False
        if not _BACKEND.is_symbolic():
            note_left("Keras", f"{type(self).__name__} {self.name!r}", why)
        return True

    return can_fuse


def _is_plain(layer: Any) -> bool:
    """Whether it takes the arguments of its Bidirectional, as they are, straight to its inner loop."""
    is_stock = type(layer) in (layers.RNN, layers.LSTM, layers.GRU, layers.SimpleRNN) and "call" not in vars(layer)
    return is_stock and layer.built and not (layer.stateful or layer._remat_mode or _BACKEND.has_hooks(layer))


@functools.wraps(_STOCK_CALL := layers.Bidirectional.call)
def _call(self: Any, sequences: Any, initial_state: Any = None, mask: Any = None, training: Any = None) -> Any:
    first, second, pair = self.forward_layer, self.backward_layer, None
    if _is_plain(first) and _is_plain(second) and second.go_backwards and _BACKEND.joins_directions():
        pair = Pair(second, None if initial_state is None else initial_state[len(initial_state) // 2 :])
    with offering(pair):
        return _STOCK_CALL(self, sequences, initial_state, mask, training)


_LOOPS = {(owner, "inner_loop"): owner.inner_loop for owner in (layers.RNN, layers.LSTM, layers.GRU)}
_FUSIONS = {
    (layers.Bidirectional, name): stock
    for name, stock in vars(layers.Bidirectional).items()
    if name.startswith("_can_attempt_fused_")  # older versions have none
}
_OURS = {
    **{place: _inner_loop(place[0], stock) for place, stock in _LOOPS.items()},
    **{place: _can_fuse(stock) for place, stock in _FUSIONS.items()},
    (layers.Bidirectional, "call"): _call,
}
_STOCK = {place: getattr(*place) for place in _OURS}


def _set(methods: dict[tuple[Any, str], Any]) -> None:
    if any(getattr(*place) is not method for place, method in methods.items()):
        for place, method in methods.items():
            setattr(*place, method)
        _BACKEND.forget_compiled()


def install() -> None:
    _set(_OURS)


def uninstall() -> None:
    _set(_STOCK)
