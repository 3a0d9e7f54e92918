"""Changing what one module of Flax means by `scan`, and no other module."""

from collections.abc import Callable
from typing import Any

import jax

from recurra._flax._scan import paired


class _Namespace:
    """Stands for a module, but for its `scan`."""

    def __init__(self, module: Any, wrap: Callable[[Any], Any]) -> None:
        self._module, self._wrap = module, wrap

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        if name == "compat":  # where nnx 0.12 has the scan that its RNN uses
            return _Namespace(value, self._wrap)
        return self._wrap(value) if name == "scan" else value


class Hook:
    """`owner` calls `name`.scan, and `wrap` makes ours from that. Its Bidirectional offers the directions as a pair."""

    def __init__(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        self._globals, self._name, self._stock = vars(owner), name, getattr(owner, name)
        self._ours = _Namespace(self._stock, wrap)
        self._two_way, self._stock_call = owner.Bidirectional, owner.Bidirectional.__call__
        self._our_call = paired(self._stock_call, owner.RNN)

    def install(self) -> None:
        self._set(self._ours)

    def uninstall(self) -> None:
        self._set(self._stock)

    def _set(self, namespace: Any) -> None:
        if self._globals[self._name] is not namespace:
            self._globals[self._name] = namespace
            self._two_way.__call__ = self._our_call if namespace is self._ours else self._stock_call
            jax.clear_caches()  # or a function that has been jitted would stay as it was
