"""The engine and the doors speak to a report for themselves; this notices recurrent modules that reach neither.

While a report listens, each recurrent class has a `__call__` of ours. A hook for all modules would slow every one of
them, and torch.compile warns of it. The watch ends if Dynamo starts to compile, as its graphs would depend on it.
"""

import re
import sys
import threading
import types
import weakref
from typing import Any

import torch
import torch.ao.nn.quantizable
import torch.ao.nn.quantized.dynamic.modules.rnn as quantized
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from recurra._imports import after_import
from recurra._report import listening
from recurra.nn import _events
from recurra.nn._install import is_installed
from recurra.nn._obstacles import input_obstacle
from recurra.nn._tracers import frame_callback, is_exporting, is_recorded, is_tracing_a_cell

_STOCK = (torch.nn.RNNBase, torch.nn.RNNCellBase)
_QUANTIZED = (quantized.RNNBase, quantized.RNNCellBase, torch.ao.nn.quantizable.LSTM, torch.ao.nn.quantizable.LSTMCell)
# Nothing but its name tells a hand-written cell from any other module.
_RECURRENT_NAME = re.compile(r"LSTM|GRU|RNN(?!T)|Lstm|Gru(?![a-z])|Rnn(?!t)")

_lock = threading.RLock()
_watched: weakref.WeakSet[type] = weakref.WeakSet()


def _is_of_keras(module: Module) -> bool:
    return any(cls.__module__.startswith("keras.") for cls in type(module).__mro__)


def _why_left(module: Module) -> str | None:
    """Of a module whose call reached neither the engine nor a door."""
    if isinstance(module, _QUANTIZED):
        return "it is quantized"
    if "recurra._keras._hook" in sys.modules and is_installed() and _is_of_keras(module):  # that adapter reports it
        return None
    weight = next(module.parameters(), None)
    if weight is None or weight.is_meta or is_recorded() or is_exporting():
        return None
    if not isinstance(module, _STOCK):
        holds_one = any(isinstance(inner, (*_STOCK, *_QUANTIZED)) for inner in module.modules())
        return None if holds_one else "its own code computes it"
    if not type(module).forward.__module__.startswith(("torch.", "recurra.")):
        return "its own code computes it"
    if "forward" in vars(module):  # a replayed CUDA graph, or a compiled function
        return None
    return input_obstacle(weight) if is_installed() else "recurra.install() is not in effect"


class _Watcher:
    """Stands in a class as its `__call__`. Asked through the class, it gives the usual one."""

    def __init__(self, owner: Any) -> None:
        def call(module: Any, /, *arguments: Any, **keywords: Any) -> Any:
            before = None if is_dynamo_compiling() else _events.last_noted
            results = super(owner, module).__call__(*arguments, **keywords)  # type: ignore[misc]
            unheard = before is not None and before == _events.last_noted and frame_callback() is None
            if unheard and not is_tracing_a_cell() and (why := _why_left(module)):
                _events.left(type(module).__name__, why, isinstance(module, torch.nn.RNNCellBase))
            return results

        self._owner, self._call = owner, call
        _hide_from_dynamo(call, _Watcher.__get__)

    def __get__(self, module: Module | None, cls: Any) -> Any:
        if module is None:
            return super(self._owner, cls).__call__  # type: ignore[misc]
        return types.MethodType(self._call, module)

    def __reduce__(self) -> tuple[Any, ...]:
        """A class that is pickled by value, as cloudpickle does a script's, must not need Recurra."""
        parent = next(cls for cls in self._owner.__mro__[1:] if "__call__" in vars(cls))
        return getattr, (parent, "__call__")


def _hide_from_dynamo(*functions: Any) -> None:
    """It is to pass through their frames as it does through those of Module's own `__call__`."""
    frames: Any = torch._C._dynamo.eval_frame
    strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, strategy)


def _watch(cls: Any) -> None:
    """Watch the recurrent classes among this one and its descendants."""
    if cls in _watched:
        return
    if _RECURRENT_NAME.search(cls.__name__) and "__call__" not in vars(cls):
        cls.__call__ = _Watcher(cls)
        _watched.add(cls)
        return
    for subclass in cls.__subclasses__():
        _watch(subclass)


def _watch_new_class(cls: Any, /, **keywords: Any) -> None:
    super(Module, cls).__init_subclass__(**keywords)
    if listening:
        _watch(cls)


_ON_NEW_CLASS = classmethod(_watch_new_class)


def _unwatch(_compilation: object = None) -> None:
    with _lock:
        if vars(Module).get("__init_subclass__") is _ON_NEW_CLASS:
            del Module.__init_subclass__
        while _watched:
            if isinstance(vars(cls := _watched.pop()).get("__call__"), _Watcher):
                del cls.__call__


def _give_way_to_dynamo() -> None:
    handler = torch._dynamo.callback.callback_handler
    if _unwatch not in handler.start_callbacks:
        handler.register_start_callback(_unwatch)


def start() -> None:
    with _lock:
        _watch(Module)
        if "__init_subclass__" not in vars(Module):  # another library may have put its own there
            Module.__init_subclass__ = _ON_NEW_CLASS  # type: ignore[assignment, method-assign]
    after_import("torch._dynamo", _give_way_to_dynamo)


def stop() -> None:
    _unwatch()
